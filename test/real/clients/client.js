// Usage: client.js https|fetch|http2|undici CA [CERT KEY]. driver_test.go describes the commands.
const { once } = require("node:events");
const fs = require("node:fs");
const http2 = require("node:http2");
const https = require("node:https");
const readline = require("node:readline");
const { pipeline } = require("node:stream/promises");
const { inspect } = require("node:util");

const [kind, ...files] = process.argv.slice(2);
const [ca, cert, key] = files.map((path) => fs.readFileSync(path));
const tls = { ca, cert, key };

// Each makes a pool of connections, and returns a function that calls through it.
const clients = {
  https() {
    const agent = new https.Agent({ ...https.globalAgent.options, ...tls });
    return (method, url, body) =>
      new Promise((resolve, reject) => {
        const answered = (response) => resolve([response.statusCode, response]);
        https.request(url, { method, agent }, answered).on("error", reject).end(body);
      });
  },

  fetch() {
    // Node does not export the Agent behind its fetch, and only an Agent takes a client certificate.
    new Response();
    const Agent = globalThis[Symbol.for("undici.globalDispatcher.1")].constructor;
    const dispatcher = new Agent({ connect: tls });
    return async (method, url, body) => {
      const response = await fetch(url, { method, body, dispatcher });
      return [response.status, response.body];
    };
  },

  http2() {
    let session;
    return async (method, url, body) => {
      const { origin, pathname } = new URL(url);
      session ??= http2.connect(origin, tls).on("error", () => {}); // Its streams get the error too.
      const stream = session.request({ ":method": method, ":path": pathname }, { endStream: !body });
      if (body) stream.end(body);
      const [headers] = await once(stream, "response");
      return [headers[":status"], stream.iterator({ destroyOnReturn: false })];
    };
  },

  undici() {
    const undici = require("undici");
    const dispatcher = new undici.Agent({ allowH2: true, connect: tls });
    return async (method, url, body) => {
      const response = await undici.request(url, { method, body, dispatcher });
      return [response.statusCode, response.body];
    };
  },
};

// undici shows a request's socket only here.
const serials = new Map();
require("node:diagnostics_channel").subscribe("undici:client:sendHeaders", ({ request, socket }) => {
  serials.set(request.path, socket.getPeerCertificate().serialNumber);
});

async function run(call, name, method, url, upload, output) {
  try {
    const [status, body] = await call(method, url, upload === "-" ? undefined : fs.readFileSync(upload));
    await pipeline(body, fs.createWriteStream(output));
    console.log(name, `${status}`, serials.get(new URL(url).pathname) ?? "-");
  } catch (error) {
    console.log(name, "0 -", inspect(error).replace(/\s+at .*/g, "").replace(/\s+/g, " "));
  }
}

let call = clients[kind]();
readline
  .createInterface({ input: process.stdin })
  .on("line", (line) => (line === "reset" ? (call = clients[kind]()) : run(call, ...line.split(" "))))
  .on("close", () => process.exit());
