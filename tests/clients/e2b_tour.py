"""Takes the e2b package on PYTHONPATH through each feature. It prints a line for each that works."""
import sys
import time
import traceback

import e2b
from e2b import CommandExitException, PtySize, Sandbox, SandboxQuery

SECONDS = int(sys.argv[1])
OPTIONS = {"timeout": 3600, "request_timeout": SECONDS}


def raises(kind, call, *args, **options):
    try:
        call(*args, **options)
    except kind as error:
        return error
    raise AssertionError(f"no {kind.__name__}")


def commands(box):
    done = box.commands.run("echo $A $B $(id -un) $PWD; echo é >&2", envs={"B": "2"})
    assert (done.stdout, done.stderr) == ("1 2 user /home/user\n", "é\n"), done
    assert raises(CommandExitException, box.commands.run, "exit 3").exit_code == 3
    assert box.commands.run("id -u; pwd", user="root", cwd="/etc").stdout == "0\n/etc\n"
    assert box.commands.run("yes | head -c 1500000").stdout == "y\n" * 750000
    raises(e2b.TimeoutException, box.commands.run, "sleep 1000", timeout=1)


def background(box):
    cat = box.commands.run("cat", background=True, stdin=True, timeout=0)
    assert cat.pid in [each.pid for each in box.commands.list()]
    cat.disconnect()
    again = box.commands.connect(cat.pid, timeout=0)
    box.commands.send_stdin(cat.pid, "hello")
    assert next(iter(again))[0] == "hello"
    assert box.commands.kill(cat.pid)
    raises(CommandExitException, again.wait)
    assert not box.commands.kill(cat.pid)


def terminal(box):
    shell = box.pty.create(PtySize(rows=10, cols=50), timeout=0)
    box.pty.resize(shell.pid, PtySize(rows=33, cols=77))
    box.pty.send_stdin(shell.pid, b"stty size; exit\n")
    seen = []
    shell.wait(on_pty=seen.append)
    assert b"33 77" in b"".join(seen), seen


def files(box):
    data = bytes(range(256)) * 2000
    assert box.files.write("a b/é.bin", data).path == "/home/user/a b/é.bin"
    assert box.files.read("~/a b/é.bin", format="bytes") == data
    box.files.write_files([{"path": "x/empty", "data": ""}, {"path": "x/y/z", "data": "z"}])
    assert box.files.read("x/empty") == ""
    assert [each.name for each in box.files.list("x", depth=2)] == ["empty", "y", "z"]
    info = box.files.get_info("x/y/z")
    assert (info.size, info.owner, info.permissions) == (1, "user", "-rw-r--r--"), info
    assert box.files.make_dir("new/er") and not box.files.make_dir("new/er")
    box.files.rename("x", "new/x")
    box.files.remove("new/x/y")
    assert box.files.exists("new/x/empty") and not box.files.exists("new/x/y")
    raises(e2b.NotFoundException, box.files.read, "missing")
    raises(e2b.SandboxException, box.files.write, "/etc/passwd", "no")


def watching(box):
    watch, seen = box.files.watch_dir("/tmp"), []
    box.files.write("/tmp/watched", "1")
    while not seen:
        seen = watch.get_new_events()
    watch.stop()
    assert (seen[0].name, seen[0].type.value) == ("watched", "create"), seen


def pausing(box):
    sleeper = box.commands.run("sleep 1000", background=True, timeout=0)
    sleeper.disconnect()
    box.pause()
    assert box.get_info().state == "paused" and not box.is_running()
    assert sleeper.pid in [each.pid for each in Sandbox.connect(box.sandbox_id, **OPTIONS).commands.list()]
    sample, = box.get_metrics()
    assert 0 < sample.mem_used and sample.mem_total == 128 << 20, sample


def snapshots(box):
    box.files.write("kept", "saved")
    name = box.create_snapshot().snapshot_id
    assert [each.snapshot_id for each in box.list_snapshots().next_items()] == [name]
    with Sandbox.create(name, metadata={"job": "a&b=c é"}, **OPTIONS) as clone:
        assert clone.commands.run("cat kept; echo $A").stdout == "saved1\n"
        pages = Sandbox.list(SandboxQuery(metadata={"job": "a&b=c é"}), limit=1)
        found = []
        while pages.has_next:
            found.append([each.sandbox_id for each in pages.next_items()])
        assert found == [[clone.sandbox_id], [box.sandbox_id]], found
    assert Sandbox.delete_snapshot(name) and not Sandbox.delete_snapshot(name)


def network(_):
    with Sandbox.create(network={"allow_out": ["a.example"], "deny_out": ["0.0.0.0/0"]}, **OPTIONS) as box:
        box.update_network({"allow_out": ["b.example"], "deny_out": ["0.0.0.0/0"]})
        assert box.get_info().network["allow_out"] == ["b.example"]


def ending(box):
    box.set_timeout(1)
    while Sandbox.list().next_items():
        time.sleep(0.2)
    assert not box.kill() and not box.is_running()
    raises(e2b.SandboxException, box.commands.run, "true")


sandbox = Sandbox.create(envs={"A": "1"}, metadata={"job": "a&b=c é"}, **OPTIONS)
for feature in commands, background, terminal, files, watching, pausing, snapshots, network, ending:
    try:
        feature(sandbox)
        print(feature.__name__, flush=True)
    except Exception:
        traceback.print_exc(limit=-4)
