from copy import deepcopy

import pytest


@pytest.mark.usefixtures("postgres")
def test_a_short_fleet_trial_loses_nothing_and_its_check_would_notice(tmp_path):
    from tests.fleet.trial import breaches, run_trial

    seen = run_trial(tmp_path, jobs=120, faults=3)
    assert (len(seen.jobs), len(seen.faults), len(seen.logs_whole)) == (120, 3, 3)
    assert not any(breaches(seen).values()), breaches(seen)
    job = min(seen.jobs)
    harms = {
        "acknowledged submits lost": lambda s: s.jobs.pop(job),
        "jobs that nobody submitted": lambda s: s.jobs.update({0: ("twin", "succeeded")}),
        "jobs without exactly one accepted result": lambda s: s.accepted[job].append(9),
        "results lost or made up": lambda s: s.ran[job].append(9),
        "logs that are not whole": lambda s: s.logs_whole.update({job: False}),
    }
    for promise, harm in harms.items():
        harm(harmed := deepcopy(seen))
        assert breaches(harmed)[promise]
