"""Runs each submission in a fresh copy of one prepared sandbox, with no network."""
from e2b import CommandExitException, Sandbox

SUBMISSIONS = {"right": "sort -n numbers | tail -1", "wrong": "rm numbers; exit 1"}


def grade(snapshot: str, name: str, script: str) -> bool:
    with Sandbox.create(snapshot, metadata={"submission": name}) as sandbox:
        try:
            return sandbox.commands.run(script).stdout == "12\n"
        except CommandExitException:
            return False


with Sandbox.create(allow_internet_access=False) as model:
    model.files.write("numbers", "7\n12\n3\n")
    prepared = model.create_snapshot().snapshot_id
for submission, text in SUBMISSIONS.items():
    print(submission, "passed" if grade(prepared, submission, text) else "failed")
Sandbox.delete_snapshot(prepared)
