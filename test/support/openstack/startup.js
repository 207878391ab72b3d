import { once } from "node:events";
import { cp, rm } from "node:fs/promises";
import { connect } from "node:net";
import { userInfo } from "node:os";
import { join } from "node:path";
import { database, POOLS_FILE, WORKERS, writeIni } from "./config.js";
import { sql } from "./database.js";
import { APIS, AUTH_URL, configFile, DATABASE_SOCKET, HOSTS, origin, PORTS, REGION, STATE } from "./layout.js";
import { complete, launch, logged, ready } from "./processes.js";
import { seedCompute, seedIdentity, seedImages, seedNetworks } from "./seed.js";

const DATABASES = "keystone glance placement nova nova_api nova_cell0 neutron octavia cinder designate".split(" ");

/** Starts every program as soon as what it needs is there. With `isNew`, also makes the tables and the seed. */
export async function startAll({ call }, password, isNew) {
  const began = new Date().toISOString().slice(0, 19);
  const ifNew = async (action) => isNew && action();
  const manage = (project, module, ...commands) =>
    ifNew(() =>
      complete(
        `${project}-manage`,
        python(
          "in-turn",
          commands.map((args) => job(project, module, args)),
        ),
      ),
    );

  await cp(new URL("python", import.meta.url), join(STATE, "python"), { recursive: true });
  const queue = startQueue();
  const stores = startStores();
  const after = (needs, action) => Promise.all([stores, ...needs]).then(action);

  const keystone = after([], async () => {
    const urls = ["public", "internal"].flatMap((kind) => [`--bootstrap-${kind}-url`, AUTH_URL]);
    const bootstrap = ["bootstrap", "--bootstrap-region-id", REGION, ...urls];
    const jobs = [["db_sync"], bootstrap].map((args) => job("keystone", "keystone.cmd.manage", args));
    await ifNew(() => complete("keystone-manage", python("in-turn", jobs), { OS_BOOTSTRAP_PASSWORD: password }));
    await serveWsgi("identity", "keystone-wsgi-public", [], { OS_KEYSTONE_CONFIG_FILES: configFile("keystone") });
    return ifNew(() => seedIdentity(call, password));
  });

  const placement = after([], async () => {
    await manage("placement", "placement.cmd.manage", ["db", "sync"]);
    await serveWsgi("placement", "placement-api", [], { OS_PLACEMENT_CONFIG_DIR: join(STATE, "etc") });
  });

  const glance = after([], async () => {
    await manage("glance", "glance.cmd.manage", ["db", "sync"]);
    await serve("image", [job("glance", "glance.cmd.api")]);
    await ifNew(async () => seedImages(call, await keystone));
  });

  const neutron = after([], async () => {
    await manage("neutron", "neutron.db.migration.cli", ["upgrade", "heads"]);
    await queue;
    await serve("network", [job("neutron", "neutron.cmd.eventlet.server")]);
    await ifNew(async () => seedNetworks(call, await keystone));
  });

  const nova = after([], async () => {
    const cell0 = ["cell_v2", "map_cell0", "--database_connection", database("nova_cell0")];
    const cell1 = ["cell_v2", "create_cell", "--name", "cell1"];
    await manage("nova", "nova.cmd.manage", ["api_db", "sync"], cell0, cell1, ["db", "sync"]);
    await Promise.all([queue, keystone, placement]);
    const imports = ["nova.compute.manager", "nova.conductor.manager", "nova.virt.fake"];
    await serve("compute", [
      ...["conductor", "scheduler", "api_os_compute"].map((name) => job("nova", `nova.cmd.${name}`)),
      ...HOSTS.map((host) => ({ ...job("nova", "nova.cmd.compute"), imports, env: { OS_DEFAULT__HOST: host } })),
    ]);
    const listening = `select count(*) from nova.services where topic = 'compute' and last_seen_up > '${began}'`;
    await ready("compute", async () => Number(await sql(listening)) === HOSTS.length);
    await manage("nova", "nova.cmd.manage", ["cell_v2", "discover_hosts"]);
    await ifNew(async () => seedCompute(call, await keystone));
  });

  const octavia = after([], async () => {
    await manage("octavia", "octavia.db.migration.cli", ["upgrade", "head"]);
    await queue;
    await serveOctavia("amphora", "octavia");
    await ifNew(() => neutron);
    const worker = job("octavia", "octavia.cmd.octavia_worker", ["--config-file", configFile("amphorae")]);
    launch("octavia-worker", python("together", [worker]));
    await logged("octavia-worker", /Starting V2 consumer/);
  });

  const cinder = after([], async () => {
    await manage("cinder", "cinder.cmd.manage", ["db", "sync"]);
    await queue;
    await serve(
      "volumev3",
      ["api", "scheduler", "volume"].map((name) => job("cinder", `cinder.cmd.${name}`)),
    );
    await logged("volumev3", /Driver post RPC initialization completed/);
  });

  const designate = after([], async () => {
    await manage("designate", "designate.cmd.manage", ["database", "sync"]);
    await queue;
    await serve(
      "dns",
      ["api", "central", "mdns"].map((name) => job("designate", `designate.cmd.${name}`)),
    );
    await manage("designate", "designate.cmd.manage", ["pool", "update", "--file", POOLS_FILE]);
    launch("designate-worker", python("together", [job("designate", "designate.cmd.worker")]));
    await logged("designate-worker", /Starting worker service/);
  });

  // Nothing may still be starting programs when the caller hears of a failure, and ends them.
  const all = [queue, keystone, placement, glance, neutron, nova, octavia, cinder, designate];
  await Promise.allSettled(all);
  await Promise.all(all);
}

/** The first provider is the default. */
export async function serveOctavia(...providers) {
  const enabled = providers.map((name) => `${name}:${name}`).join(",");
  await writeIni("providers", {
    api_settings: { enabled_provider_drivers: enabled, default_provider_driver: providers[0] },
  });
  const files = ["octavia", "providers"].map((name) => `--config-file ${configFile(name)}`);
  await serveWsgi("load-balancer", "octavia-wsgi", ["--pyargv", files.join(" ")]);
}

async function startStores() {
  launch("memcached", ["memcached", "-l", "127.0.0.1", "-p", PORTS.memcached, "-u", userInfo().username]);
  launch("mariadb", [
    ...["mariadbd", "--no-defaults", `--user=${userInfo().username}`, `--datadir=${join(STATE, "db")}`],
    ...[`--socket=${DATABASE_SOCKET}`, "--skip-networking", "--skip-grant-tables", "--character-set-server=utf8"],
    "--max-connections=1000",
    // Thousands of migrations, on data that nobody would miss.
    ...["--innodb-flush-log-at-trx-commit=0", "--innodb-flush-method=nosync", "--innodb-doublewrite=0"],
    ...["--innodb-file-per-table=0", "--innodb-stats-persistent=0", "--debug-no-sync"],
  ]);
  await ready("memcached", () => accepts(PORTS.memcached));
  await ready("mariadb", () => sql("select 1"));
  await sql(DATABASES.map((name) => `create database if not exists ${name};`).join(""));
}

async function startQueue() {
  const folder = join(STATE, "rabbitmq");
  await rm(folder, { recursive: true, force: true });
  launch("epmd", ["epmd", "-address", "127.0.0.1", "-port", PORTS.epmd]);
  await ready("epmd", () => accepts(PORTS.epmd));
  // The command in PATH would change to Debian's user and folders.
  launch("rabbitmq", ["/usr/lib/rabbitmq/bin/rabbitmq-server"], {
    ERL_EPMD_ADDRESS: "127.0.0.1",
    ERL_EPMD_PORT: PORTS.epmd,
    RABBITMQ_NODENAME: "garboard@localhost",
    RABBITMQ_DIST_PORT: PORTS.erlang,
    RABBITMQ_CONFIG_FILE: configFile("rabbitmq"),
    RABBITMQ_ENABLED_PLUGINS_FILE: join(folder, "plugins"),
    RABBITMQ_MNESIA_BASE: folder,
    RABBITMQ_LOG_BASE: folder,
    RABBITMQ_LOGS: "-",
    RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS: [
      "+S 1 +sbwt none +sbwtdcpu none +sbwtdio none",
      "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
    ].join(" "),
  });
  await ready("rabbitmq", () => accepts(PORTS.amqp));
}

function job(project, module, args = []) {
  return { module, args: ["--config-file", configFile(project), ...args] };
}

function python(mode, jobs) {
  return ["python3", join(STATE, "python/launch.py"), mode, JSON.stringify(jobs)];
}

function serve(service, jobs) {
  launch(service, python("together", jobs));
  return answers(service);
}

function serveWsgi(service, script, options, env) {
  // Octavia loads eventlet, whose locks hang when real threads share them. Keystone loads its policy at the first
  // request, and other threads refuse theirs meanwhile.
  const [processes, threads] = service === "placement" ? [WORKERS, 4] : [3 * WORKERS, 1];
  const command = [
    ...[
      "uwsgi_python3",
      "--master",
      "--need-app",
      "--processes",
      processes,
      "--threads",
      threads,
      "--buffer-size",
      65_535,
    ],
    ...["--http-socket", `127.0.0.1:${APIS[service].port}`, "--wsgi-file", `/usr/bin/${script}`, ...options],
    // uWSGI closes each connection, and clients must be told.
    ...["--add-header", "Connection: close"],
  ];
  launch(service, command, env);
  return answers(service);
}

function answers(service) {
  return ready(service, async () => {
    const response = await fetch(origin(service), { signal: AbortSignal.timeout(30_000) });
    await response.arrayBuffer();
    return response.status < 400;
  });
}

async function accepts(port) {
  const socket = connect(port, "127.0.0.1");
  await once(socket, "connect");
  return socket.destroy();
}
