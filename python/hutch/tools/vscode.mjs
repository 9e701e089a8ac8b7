// Serves the VS Code of code-server to those who have the token, and nothing to anyone else:
// code-server's own front door knows only a password form. Runs in the sandbox, on Node. Reads its
// settings as a line of JSON, says when it is ready, and ends with its input.

import { createHash, timingSafeEqual } from "node:crypto";
import { once } from "node:events";
import { writeSync } from "node:fs";
import { createServer } from "node:http";
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";

const input = createInterface({ input: process.stdin }).on("close", () => process.exit());
const settings = JSON.parse(await once(input, "line"));

const digest = (text) => createHash("sha256").update(text).digest();
const isToken = (text) => timingSafeEqual(digest(text), digest(settings.token));
// A host's ports share their cookies, so each editor's has a name of its own.
const cookie = `hutch-editor-${digest(settings.token).toString("hex", 0, 4)}=`;

function hasCookie(request) {
  const pairs = (request.headers.cookie ?? "").split(/; */);
  return pairs.some((pair) => pair.startsWith(cookie) && isToken(pair.slice(cookie.length)));
}

// A browser adds the cookie to a WebSocket that a page on another port opens.
function isFromOwnPage({ headers }) {
  const host = URL.parse(headers.origin ?? "")?.host;
  return host !== undefined && (host === headers.host || host === headers["x-forwarded-host"]);
}

function onRequest(request, response) {
  const query = URL.parse(request.url, "http://editor")?.searchParams;
  if (isToken(query?.get("tkn") ?? "")) {
    query.delete("tkn");
    response.writeHead(302, {
      "Set-Cookie": `${cookie}${settings.token}; Path=/; HttpOnly; SameSite=Lax`,
      Location: `?${query}`,
    });
    response.end();
  } else if (hasCookie(request)) {
    response.setHeader("Cross-Origin-Resource-Policy", "same-origin");
    editor.handleRequest(request, response).catch(() => response.destroy());
  } else {
    response.writeHead(403, { "Content-Type": "text/plain" });
    response.end("Open the editor by its whole URL, with the token.\n");
  }
}

function onUpgrade(request, socket) {
  socket.on("error", () => socket.destroy());
  if (hasCookie(request) && isFromOwnPage(request)) {
    editor.handleUpgrade(request, socket);
  } else {
    socket.end("HTTP/1.1 403 Forbidden\r\nConnection: close\r\n\r\n", () => socket.destroy());
  }
}

// With this variable, the module does not start a server of its own.
process.env.CODE_SERVER_PARENT_PID = process.pid;
const { loadCodeWithNls } = await import(pathToFileURL(settings.module));
delete process.env.CODE_SERVER_PARENT_PID;
const editor = await (await loadCodeWithNls()).createServer(null, {
  _: [],
  "accept-server-license-terms": true,
  "without-connection-token": true,
  "disable-telemetry": true,
  "disable-update-check": true,
  "disable-getting-started-override": true,
  "disable-workspace-trust": true,
  "user-data-dir": settings.data,
  "extensions-dir": `${settings.data}/extensions`,
});

const server = createServer(onRequest).on("upgrade", onUpgrade);
server.listen({ fd: settings.listener }, () => writeSync(settings.ready, "\n"));
