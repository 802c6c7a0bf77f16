"""The first example of each of the two pages works as written."""

from tests.docs.test_as_written import blocks


def test_the_codemod_gives_the_table_that_the_page_shows(host, make_remote):
    files = {"shop": {"app.py": "old_name\n"}, "blog": {"app.py": "x\n"}, "tools": None}
    urls = {name: make_remote(each).url for name, each in files.items()}
    host.configure("".join(f'[repos.{name}]\nurl = "{url}"\n' for name, url in urls.items()))
    host.start()
    script, table = (block.astext() for block in blocks("docs/how-to/batches.rst"))

    assert host.run("/bin/sh", "-c", script, code=1).stdout == f"1\n2\n3\n{table}\n"


def test_the_schedule_is_valid_and_listed(host, remote):
    entry, table, _ = (block.astext() for block in blocks("docs/how-to/schedules.rst"))
    host.configure(f'[repos.shop]\nurl = "{remote.url}"\n{entry}')

    printed = host.ctl("schedules").stdout

    assert printed.split()[:17] == table.split()[:17]
