// The buttons that change a sandbox, and the questions that they ask first.
import { call, pathOf, Refusal, type Sandbox } from "./api";
import { ask, button, choice, code, element, labelled, note } from "./dom";

interface Sources {
  images: string[];
  snapshots: string[];
}

function nameField(value: string): HTMLInputElement {
  return element("input", { value, required: true, autocapitalize: "none", spellcheck: false });
}

async function stop({ name, keeps_disk }: Sandbox): Promise<void> {
  const loss = keeps_disk ? "Its commands end, and its disk is kept." : "It keeps no disk, so all that it wrote outside its shares is lost.";
  if (await ask(`Stop ${name}?`, "Stop", note(loss))) await call("POST", pathOf(name, "stop"));
}

async function fork({ name }: Sandbox): Promise<void> {
  const field = nameField(`${name}-fork`);
  if (await ask(`Fork ${name}`, "Fork", labelled("Name", field))) await call("POST", pathOf(name, "fork"), { name: field.value.trim() });
}

async function snapshot({ name }: Sandbox): Promise<void> {
  const field = nameField(name);
  if (!(await ask(`Snapshot ${name}`, "Save", labelled("Name", field)))) return;
  const chosen = field.value.trim();
  const { snapshots } = await call<Sources>("GET", "sources");
  if (snapshots.includes(chosen) && !(await ask(`Replace ${chosen}?`, "Replace", note("The snapshot that has this name is lost.")))) return;
  await call("POST", pathOf(name, "snapshot"), { name: chosen });
}

async function remove({ name }: Sandbox): Promise<void> {
  if (!(await ask(`Remove ${name}?`, "Remove", note("Its disk and its log are deleted for good.")))) return;
  try {
    await call("DELETE", pathOf(name));
  } catch (error) {
    if (!(error instanceof Refusal && error.status === 409)) throw error;
    if (await ask(`Discard the work in ${name}?`, "Discard", note(error.message))) await call("DELETE", pathOf(name), { discards: true });
  }
}

function plain(verb: string): (sandbox: Sandbox) => Promise<void> {
  return ({ name }) => call("POST", pathOf(name, verb));
}

const AWAKE = ["running", "idle"];
const ACTIONS: [text: string, states: string[], act: (sandbox: Sandbox) => Promise<void>][] = [
  ["Pause", AWAKE, plain("pause")],
  ["Resume", ["paused"], plain("resume")],
  ["Start", ["stopped", "hibernated"], plain("start")],
  ["Stop", [...AWAKE, "paused", "booting"], stop],
  ["Fork", [...AWAKE, "paused"], fork],
  ["Snapshot", [...AWAKE, "paused"], snapshot],
  ["Remove", [...AWAKE, "paused", "stopped", "hibernated", "unknown"], remove],
];

export function actionButtons(sandbox: Sandbox, refresh: () => Promise<void>): HTMLElement[] {
  return ACTIONS.filter(([, states]) => states.includes(sandbox.state)).map(([text, , act]) => button(text, () => act(sandbox).then(refresh)));
}

export async function create(): Promise<void> {
  const { images, snapshots } = await call<Sources>("GET", "sources");
  const sources = [
    ...[...new Set([...images, "busybox"])].map((source) => ({ source, is_snapshot: false })),
    ...snapshots.map((source) => ({ source, is_snapshot: true })),
  ];
  const from = choice(sources.map((each, i) => [String(i), `${each.source} (${each.is_snapshot ? "snapshot" : "image"})`]));
  const field = nameField("");
  const hint = element("p", { className: "note" }, "To add an image, run ", code("tinyvm image pull python:3.12 python"), ".");
  if (await ask("New sandbox", "Create", labelled("Name", field), labelled("From", from), hint))
    await call("POST", "sandboxes", { name: field.value.trim(), ...sources[from.selectedIndex] });
}
