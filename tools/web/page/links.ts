// The tab that hands a sandbox to someone else, and takes it back.
import { call, type Link, pathOf, poll } from "./api";
import { button, choice, element, fill, fillIfChanged, labelled, note, row, table } from "./dom";
import type { Tab } from "./tab";

const LIFETIMES: [string, string][] = [["3600", "An hour"], ["600", "Ten minutes"], ["86400", "A day"], ["604800", "A week"]];

export const linksTab: Tab = ({ name, status, signal }) => {
  const role = choice([["watch", "Watch"], ["type", "Type"], ["preview", "Preview a port"]]);
  const port = element("input", { type: "number", min: "1", max: "65535", value: "3000" });
  const portField = Object.assign(labelled("Port", port), { hidden: true });
  const lifetime = choice(LIFETIMES);
  const made = element("div");
  const body = element("tbody");

  async function make(): Promise<void> {
    const order = { role: role.value, port: port.valueAsNumber, lifetime_s: Number(lifetime.value) };
    const { url } = await call<{ url: string }>("POST", pathOf(name, "links"), order);
    const field = element("input", { readOnly: true, value: new URL(url, location.origin).href, className: "wide" });
    fill(made, labelled("The link, which is shown only now", field));
    field.focus();
    field.select();
    await refresh();
  }

  function linkView(link: Link): HTMLElement {
    const revoke = button("Revoke", () => call("DELETE", `links/${link.id}`).then(refresh));
    return row(link.role === "preview" ? `preview port ${link.port ?? 0}` : link.role, new Date(link.end_ms).toLocaleString(), revoke);
  }

  const refresh = poll(signal, status, async () => {
    const links = (await call<Link[]>("GET", pathOf(name, "links"))).sort((one, other) => one.end_ms - other.end_ms);
    fillIfChanged(body, links, () => links.map(linkView));
  });

  role.onchange = () => (portField.hidden = role.value !== "preview");
  return [
    note("Whoever may type can do all that the sandbox can, in its shared directories too."),
    element("div", { className: "bar form" }, labelled("It lets them", role), portField, labelled("For", lifetime), button("Make a link", make)),
    made,
    table(["Allows", "Until", "Action"], body),
  ];
};
