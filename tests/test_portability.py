"""The main job needs nothing that only Linux or POSIX has. This is no run on Windows or macOS."""

from tests.support.process import run_script

WITHOUT_POSIX = """
    import _thread, os, signal, sys
    import ipywidgets, matplotlib.figure, psutil, torch, torch._dynamo
    from IPython.core.interactiveshell import InteractiveShell

    shell = InteractiveShell.instance()

    def hide_proc(event, args):
        if event in ("open", "os.listdir") and str(args[0]).startswith("/proc"):
            raise FileNotFoundError(args[0])

    sys.addaudithook(hide_proc)
    sys.modules.update(dict.fromkeys(["fcntl", "resource", "pwd", "termios"]))
    for name in ("fork", "register_at_fork", "killpg", "setsid", "getuid", "fchmod"):
        delattr(os, name)
    for name in ("SIGKILL", "SIGALRM", "SIGUSR1", "pthread_kill", "pthread_sigmask", "setitimer"):
        delattr(signal, name)
    signal.signal(signal.SIGINT, signal.default_int_handler)

    w = torch.zeros(3, requires_grad=True)
    shell.push(dict(w=w, stop=lambda gradient: _thread.interrupt_main()))
    shell.run_cell("%load_ext autograd_magic").raise_error()
    cell = "%%backward_trace -o trace --save t.html\\nw.sqrt().sum().backward()"
    shell.run_cell(cell).raise_error()
    trace, w.grad = shell.user_ns["trace"], None
    assert [finding.kind for finding in trace.findings] == ["nonfinite-grad"]
    assert not [notice for notice in trace.notices if notice.startswith("Could not")]

    cell = "%%backward_trace\\ny = w.sin().cos()\\ny.register_hook(stop)\\ny.sum().backward()"
    assert "Stopped at node" in str(shell.run_cell(cell).error_in_exec)
    assert w.grad is None
"""


def test_tracing_and_stopping_work_without_posix_calls_or_proc(tmp_path):
    run_script(tmp_path, WITHOUT_POSIX)
    assert (tmp_path / "t.html").exists()
