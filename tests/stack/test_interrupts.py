import signal
import subprocess
import sys

import psutil
import pytest

from notify.stack.server import Server, kill_all


class Sleeper(Server):
    """Ctrl-C is pressed at the worst moments: just after it is spawned, and before it is killed."""

    def install(self): ...

    def answers(self):
        return True

    def _create_data(self, parent):
        (parent / "data").mkdir()

    def _spawn_server(self):
        self.child = self._spawn(["sleep", "60"], self.directory)
        signal.raise_signal(signal.SIGINT)
        return self.child

    def kill(self):
        signal.raise_signal(signal.SIGINT)
        super().kill()


@pytest.fixture(autouse=True)
def ctrl_c_raises():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_ctrl_c_while_launching_and_again_while_cleaning_up_strands_no_server(tmp_path):
    servers = [Sleeper(tmp_path / name) for name in ("one", "two")]
    for server in servers:
        server.prepare()
        with pytest.raises(KeyboardInterrupt):
            server.launch()
        assert server.pid == server.child.pid

    with pytest.raises(KeyboardInterrupt):
        kill_all(servers)

    assert not any(psutil.pid_exists(server.child.pid) for server in servers)


@pytest.mark.parametrize(
    ("launcher", "name", "stops"),
    [([], "SIGTERM", True), ([], "SIGHUP", True), (["nohup"], "SIGHUP", False)],
)
def test_other_signals_stop_as_ctrl_c_does(launcher, name, stops):
    code = (
        "import signal; from notify.stack import stop_as_on_ctrl_c; stop_as_on_ctrl_c();"
        f"signal.raise_signal(signal.{name})"
    )

    run = subprocess.run(
        [*launcher, sys.executable, "-c", code],
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
        capture_output=True,
    )

    assert (b"KeyboardInterrupt" in run.stderr, run.returncode != 0) == (stops, stops)
