"""A home that had a queue of its own holds logs under the ids that a server gives out again."""


def test_the_log_of_an_earlier_queues_job_is_kept_and_never_sent(fleet):
    # The sandbox's code is loaded between the claim and the attempt, which widens that gap.
    host, desk = fleet.machine("build-1", sandbox="all"), fleet.desk()
    host.home.create()
    host.home.log(1, 1).write_text("of the earlier queue\n" * 100)
    job = desk.submit("echo of this queue")

    host.once()

    assert desk.ctl("logs", job).stdout == "of this queue\n"
    [kept] = host.home.logs.glob("1.1.log.*")
    assert kept.read_text().startswith("of the earlier queue")
