// The tab that lists a sandbox's sessions, and shows one of them.
import { call, pathOf, poll } from "./api";
import { button, element, fill, fillIfChanged, note, visible } from "./dom";
import type { Tab } from "./tab";
import { SessionTerminal } from "./terminal";

interface Session {
  id: number;
  argv: string[];
  has_ended: boolean;
}

function titleOf({ id, argv, has_ended }: Session): string {
  return `${id}: ${visible(argv.join(" ")).slice(0, 32) || "shell"}${has_ended ? " (ended)" : ""}`;
}

export const sessionsTab: Tab = ({ name, role, status, signal }) => {
  const mayType = role !== "watch";
  const choices = element("span", { className: "bar" });
  const stage = element("div", {}, note("No command is running."));
  const memory = `session of ${name}`;
  let terminal: SessionTerminal | undefined;
  let sessions: Session[] = [];

  function drawChoices(): void {
    fillIfChanged(choices, [sessions, terminal?.session], () =>
      sessions.map((session) => Object.assign(button(titleOf(session), () => { show(session.id).focus(); }), {
        ariaPressed: String(session.id === terminal?.session),
      })));
  }

  function show(session: number, isNew = false): SessionTerminal {
    terminal?.close();
    terminal = new SessionTerminal(name, session, mayType, isNew);
    sessionStorage.setItem(memory, String(session));
    fill(stage, terminal.view);
    terminal.open();
    drawChoices();
    return terminal;
  }

  const refresh = poll(signal, status, async () => {
    sessions = await call<Session[]>("GET", pathOf(name, "sessions"));
    const first = sessions.find(({ id }) => String(id) === sessionStorage.getItem(memory)) ?? sessions.find(({ has_ended }) => !has_ended);
    if (first && !terminal && !signal.aborted) show(first.id);
    drawChoices();
  });

  async function openShell(): Promise<void> {
    const { id } = await call<{ id: number }>("POST", pathOf(name, "shell"));
    if (!signal.aborted) show(id, true).focus();
    await refresh();
  }

  signal.addEventListener("abort", () => terminal?.close());
  return [element("div", { className: "bar" }, choices, mayType && button("New shell", openShell)), stage];
};
