// Runs in a pod's or a host's network namespace. It answers on the ports in its arguments, and takes one request a line:
// a list of connections to try, or null, for what others have sent it since the last such request.
const dgram = require("node:dgram");
const net = require("node:net");
const { createInterface } = require("node:readline");

const WAIT = 900;
const heard = new Set();
const ignore = () => {};

for (const port of process.argv.slice(1).map(Number)) {
  const serve = (socket) => {
    heard.add(`${socket.remoteAddress?.replace("::ffff:", "")} to ${port}`);
    socket.on("error", ignore).resume().end();
  };
  net.createServer(serve).listen(port);
  const socket = dgram.createSocket("udp6").bind(port);
  socket.on("message", (id, from) => {
    heard.add(String(id));
    socket.send(id, from.port, from.address, ignore);
  });
}

function attempt({ id, protocol, address, port, fromPort }) {
  return new Promise((resolve) => {
    const isTcp = protocol === "TCP";
    const socket = isTcp ? net.connect(port, address) : dgram.createSocket(address.includes(":") ? "udp6" : "udp4");
    const end = (isOpen) => {
      clearTimeout(timer);
      resolve(isOpen);
      socket.removeAllListeners("message");
      if (isTcp) socket.destroy();
      else socket.close();
    };
    const timer = setTimeout(end, WAIT, false);
    socket.on("error", ignore).once(isTcp ? "connect" : "message", () => end(true));
    if (!isTcp) socket.bind(fromPort, () => socket.send(id, port, address, ignore));
  });
}

createInterface(process.stdin)
  .on("close", () => process.exit())
  .on("line", async (line) => {
    const probes = JSON.parse(line);
    console.log(JSON.stringify(probes ? await Promise.all(probes.map(attempt)) : [...heard]));
    if (!probes) heard.clear();
  });
