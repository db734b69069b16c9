// Exposes the page's channel code to the test scripts. It is bundled, and added to each page as the global `pageApi`.

import * as channel from "../../../remote/web/src/channel/channel";
import * as noise from "../../../remote/web/src/channel/noise";
import * as server from "../../../remote/web/src/channel/server";

const open = async (purpose, listener) => channel.Channel.open(await server.findMachine(), purpose, listener);

/** Asks to attach to a session's terminal. Resolves to "attached", or to the daemon's error message. */
const attach = (session, mode) =>
  new Promise((resolve) => {
    open({ purpose: "terminal", session }, { onMessage: ({ type }) => resolve(type) }).then((terminal) => {
      terminal.send({ type: "attach", seating: mode, size: { cols: 80, rows: 24 } });
      terminal.ended.then((error) => resolve(error.message));
    });
  });

/** Calls an operation on a new control channel. Resolves to the result, or to the error message. */
const call = async (name, args) => {
  const control = await open({ purpose: "control" });
  return control
    .call(name, args)
    .catch((error) => error.message)
    .finally(() => control.close());
};

globalThis.pageApi = { ...server, ...channel, ...noise, open, attach, call };
