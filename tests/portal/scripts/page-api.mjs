// Bundled, and put into each page as `kit`.

import * as carrier from "../../../runtime/web/src/channel/carrier";
import * as channel from "../../../runtime/web/src/channel/channel";
import * as noise from "../../../runtime/web/src/channel/noise";

const open = async (purpose, listener) =>
  channel.Channel.open(await carrier.findMachine(), purpose, listener);

/** What the daemon says to a channel that asks for a session's terminal: "attached", or why not. */
const attach = (session, seating) =>
  new Promise((resolve) => {
    open({ purpose: "terminal", session }, { news: ({ type }) => resolve(type) }).then((terminal) => {
      terminal.send({ type: "attach", seating, size: { cols: 80, rows: 24 } });
      terminal.ended.then((why) => resolve(why.message));
    });
  });

/** A call's result, or the words of its failure. */
const call = async (name, args) => {
  const control = await open({ purpose: "control" });
  return control
    .call(name, args)
    .catch((error) => error.message)
    .finally(() => control.close());
};

globalThis.kit = { ...carrier, ...channel, ...noise, open, attach, call };
