def test_a_supervisor_can_be_stopped_while_its_settings_file_is_broken(host):
    supervisor = host.start()
    host.config.write_text("slots = [")

    host.ctl("stop")

    assert supervisor.wait(30) == 0
    assert "executor.toml" in host.ctl("stop", code=2).stderr
