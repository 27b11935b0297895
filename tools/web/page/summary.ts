// The parts that show one sandbox at a glance, in the list and above its own page.
import { actionButtons } from "./actions";
import type { Sandbox } from "./api";
import { code, element, fillIfChanged } from "./dom";
import { Usage } from "./usage";

export function addressOf(name: string, tab = ""): string {
  return `#${new URLSearchParams(tab ? { sandbox: name, tab } : { sandbox: name }).toString()}`;
}

export class Summary {
  readonly state = element("span", { className: "marks" });
  readonly project = element("span", { className: "note" });
  readonly command = element("span", { className: "command" });
  readonly actions = element("span", { className: "bar" });
  readonly usage = new Usage();

  constructor(private readonly refresh: () => Promise<void>) {}

  update(sandbox: Sandbox): void {
    const { name, state, project, commands, denied, trouble } = sandbox;
    const newest = commands.at(-1);
    fillIfChanged(this.state, [state, denied.length], () => [
      element("span", { className: `mark ${state}` }, state),
      denied.length > 0 && element("a", { className: "mark denied", href: addressOf(name, "network") }, `${denied.length} denied`),
    ]);
    fillIfChanged(this.project, project, () => [project]);
    fillIfChanged(this.command, [newest, commands.length, trouble], () => [
      trouble ?? false,
      newest !== undefined && code(newest || "shell"),
      commands.length > 1 && ` +${commands.length - 1}`,
    ]);
    fillIfChanged(this.actions, [state, sandbox.keeps_disk], () => actionButtons(sandbox, this.refresh));
    this.usage.add(sandbox);
  }
}
