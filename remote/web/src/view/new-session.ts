// The dialog that starts a session.

import { split } from "shlex";
import type { Channel } from "../channel/channel";
import type { Capabilities } from "../channel/messages";
import { button, dialog, el, field, form, input } from "./dom";

/** `folders` are the workspaces of other sessions, which the dialog suggests. */
export async function showNewSessionDialog(control: Channel, folders: string[]): Promise<void> {
  const { cwd, agents } = await control.call<Capabilities>("airlock_capabilities");
  const installed = agents.filter((agent) => agent.installed).map((agent) => agent.name);
  const command = input({ required: "", placeholder: installed[0] ?? "bash" });
  const folder = input({ required: "", value: cwd, list: "folders" });
  const name = input({ placeholder: "optional" });
  const choose = (agent: string): void => {
    command.value = agent;
    command.focus();
  };
  const start = async (): Promise<void> => {
    const [program = "", ...args] = split(command.value);
    const options = { cwd: folder.value, name: name.value.trim() || null };
    const isAgent = agents.some((agent) => agent.name === program);
    const operation = isAgent ? "agent_start" : "terminal_start";
    const launch = isAgent ? { agent: program, args } : { command: [program, ...args] };
    const { id } = await control.call<{ id: string }>(operation, { ...launch, ...options });
    modal.close();
    location.hash = id;
  };
  const modal = dialog(
    "New session",
    form(
      "Start",
      start,
      field("Command", command),
      installed.length > 0 &&
        el("div", { class: "row wrap" }, ...installed.map((agent) => button(agent, () => choose(agent)))),
      field("Folder", folder),
      el("datalist", { id: "folders" }, ...[...new Set(folders)].map((value) => el("option", { value }))),
      field("Name", name),
    ),
  );
}
