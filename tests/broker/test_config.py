import pytest

from jupyter_gpufrac.broker.config import Broker
from jupyter_gpufrac.errors import BadInput

PYTHON = "c.Broker.idle_after = 7\nc.Broker.min_stay = 1\nc.Broker.gpus = [0, 'GPU-1']\n"
JSON = '{"Broker": {\n"idle_after": 7, "min_stay": 1, "gpus": [0, "GPU-1"]}}\n'


@pytest.mark.parametrize(("name", "text"), [("c.py", PYTHON), ("c.json", JSON)])
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_file_is_read_however_it_was_saved_and_the_command_line_wins(
    tmp_path, name, text, encoding, newline
):
    (tmp_path / name).write_text(text, encoding, newline=newline)
    options = Broker().read(["--config", str(tmp_path / name), "--Broker.min_stay=2"])
    assert (options.idle_after, options.policy.min_stay, options.gpus) == (7, 2, {"0", "GPU-1"})


@pytest.mark.parametrize(
    ("name", "text", "says"),
    [
        ("c.py", "c.Broker.idleafter = 7", "Did you mean Broker.idle_after"),
        ("c.py", "c.Broker.idle_after = '5m'", "5m"),
        ("c.py", "c.Broker.idle_after =", "SyntaxError"),
        ("c.json", '{"idle_after": 7}', "Did you mean Broker.idle_after"),
        ("c.json", '{"Broker": {"idle_after": 7,}}', "line 1"),
        ("c.py", "c.Broker.quotas = {'*': {'garantee': 1}}", "Did you mean 'guarantee'"),
        ("c.py", "c.Broker.quotas = {'a': {'jobs': -1}}", "0 or more"),
        ("c.py", "c.Broker.mode = 'watch'", "observe"),
        ("c.py", "c.Broker.overcommit = 0.5", "a number from 1 to 100"),
        ("c.py", "c.Broker.overcommit = float('nan')", "a number from 1 to 100"),
        ("c.py", "c.Broker.overcommit = 2; c.Broker.use_gate = False", "needs the gate"),
        ("c.py", "c.Broker.pools = {'a': {'gpu': [0]}}", "Did you mean 'gpus'"),
        ("c.py", "c.Broker.pools = {'a': [0]}", "must be a dict"),
        ("c.py", "c.Broker.time_zone = 'new york'", "Did you mean 'America/New_York'"),
        ("c.py", "c.Broker.job_mem_limit = 16", "such as '16G'"),
        ("c.py", "c.Broker.job_mem_limit = '50%'", "such as '16G'"),
        ("c.py", "c.Broker.accounts = {'a': '*'}", "a pattern"),
        ("c.py", "c.Broker.login_profile = {'guarantee': 1}", "Did you mean 'gpu_guarantee'"),
        ("c.json", "[1]", "Cannot read"),
    ],
)
def test_a_mistake_in_a_file_is_named(tmp_path, name, text, says):
    (tmp_path / name).write_text(text)
    with pytest.raises(BadInput, match=says):
        Broker().read([f"--config={tmp_path / name}"])
