import { expect, test } from "vitest";
import { diffText, diffYaml } from "../../src/cluster/plan/node/diff.ts";
import { maskShapes, maskText } from "../../src/masking.ts";
import { masked, maskedValue } from "../../src/spec/masked.ts";
import { Secrets } from "../../src/spec/secrets.ts";

const HIDDEN = [
  "AGENT_TOKEN=hunter2",
  'export DB_PASSWORD="open hunter2"',
  "A=1 PGPASSWORD=hunter2 psql",
  'Environment="API_KEY=hunter2"',
  "password: no hunter2",
  "password = two hunter2",
  "key = /hunter2+x==",
  '{"user":"a","clientSecret":"x hunter2"}',
  'msg="{\\"token\\":\\"hunter2\\"}"',
  "'password' => 'hunter2',",
  "agent --authkey hunter2 --v=2",
  "- --oidc-client-secret=hunter2",
  "curl -u bob:hunter2 host",
  'curl -H "Authorization: Bearer hunter2hunter2"',
  "machine a login bob password hunter2",
  "    auth_pass hunter2",
  "<password>hunter2</password>",
  "https://bob:hunter2@host/a",
  "https://bob:a hunter2@host/a",
  "https://bob:a/b@hunter2@host/a",
  "https://bob:1234/hunter2@host/a",
  "https://hunter2@host/a",
  "GET https://host/a?x=1&access_token=hunter2",
  "bob:hunter2@tcp(db:3306)/app",
  "password: |\n  a: b\n  hunter2\nuser: bob",
  "password:\n  hunter2",
  "tokens:\n- hunter2",
  '"tokens": [\n  "hunter2"\n]',
  "env:\n  - name: API_TOKEN\n    value: hunter2",
  "kind: Secret\nstringData:\n  a: hunter2\n  b: |\n    c: hunter2",
  "-----BEGIN OPENSSH PRIVATE KEY-----\nhunter2\n-----END OPENSSH PRIVATE KEY-----",
  "VAULT_SECRET_ID=hunter2\r\nA=1\r\n",
];

const SHOWN = [
  "anonymous-auth=false",
  "    - --anonymous-auth=false",
  "kube-apiserver --enable-bootstrap-token-auth=true --v=2",
  "- --authorization-mode=Node,RBAC",
  "- --token-auth-file=/srv/tokens.csv",
  "- --service-account-signing-key-file=/etc/kubernetes/pki/sa.key",
  "- --service-account-max-token-expiration=24h",
  "- --use-service-account-credentials=true",
  "client-key: /var/lib/kubelet/pki/kubelet-client-current.pem",
  "authorization:\n  mode: Webhook",
  "secret:\n  secretName: tls",
  "- key: dedicated\n  effect: NoSchedule",
  "topologyKey: kubernetes.io/hostname",
  "PasswordAuthentication no",
  "PASS_MAX_DAYS 90",
  "kernel.keys.maxkeys = 2000",
  "password: {env: PW}",
  "TOKEN=$FROM_ELSEWHERE",
  "https://10.0.0.1:6443/api: forbidden for bob@example.com",
  "registry.test:5000/app:1.2@sha256:0123",
  "oci://registry.test:5000/app@sha256:0123",
  "ops@db-1:2222",
  "jump: bastion:2222,ops@inner",
  "- --feature-gates=LegacyServiceAccountTokenCleanUp=true,Other=false",
  "- --authentication-token-webhook-version=v1",
  "- --kubelet-client-key=/certs/client.key",
  "configMapAndSecretChangeDetectionStrategy: Watch",
  "curl http://localhost:$PORT/healthz",
  "the token is expired, and Basic authentication is off",
];

const views = {
  text: maskText,
  log: (text) => new Secrets().redact(text),
  diff: (text) =>
    diffText("", `${text}\n`)
      .map((line) => line.slice(1))
      .join("\n"),
  file: (content) => masked({ path: "/etc/a", mode: "0644", content }).content,
};

test.each(HIDDEN)("every view masks %j, and keeps its lines", (text) => {
  for (const view of Object.values(views)) {
    expect(view(text)).not.toContain("hunter2");
    expect(view(text)).toContain("********");
  }
  expect(maskText(text).split("\n")).toHaveLength(text.split("\n").length);
});

test.each(SHOWN)("every view shows %j", (text) => {
  for (const view of Object.values(views)) expect(view(text)).toBe(text);
});

test("what stands beside a secret stays", () => {
  expect(maskText("run --token=a --v=2\npassword: |\n  b\nuser: bob")).toBe(
    "run --token=******** --v=2\npassword: |\n  ********\nuser: bob",
  );
  expect(maskShapes("make a token: cannot reach https://u:p@host/a")).toBe(
    "make a token: cannot reach https://********@host/a",
  );
});

test("a diff shows that a secret changes, even far below its name, and nothing of a file that is all secret", () => {
  const block = (last) => `password: |\n  a\n  b\n  ${last}\n`;
  expect(diffText(block("old"), block("new"))).toEqual(["   ********", "-  ********", "+  ********"]);
  expect(diffText("old\n", "new\n", { path: "/etc/agent/token", mode: 0o644 })).toEqual([]);
  const flags = (secret, anonymous) =>
    `extraArgs: [{name: anonymous-auth, value: "${anonymous}"}, {name: oidc-client-secret, value: ${secret}}]`;
  expect(diffYaml(flags("old", true), flags("new", false)).slice(1)).toEqual([
    "-  - anonymous-auth=true",
    "-  - oidc-client-secret=********",
    "+  - anonymous-auth=false",
    "+  - oidc-client-secret=********",
  ]);
});

test("objects and single values follow the same rule", () => {
  expect(masked({ kind: "Secret", data: { a: "eA==" } }).data).toEqual({ a: "********" });
  expect(masked({ args: ["--token", "a", "--v", "2"] }).args).toEqual(["--token", "********", "--v", "2"]);
  expect([maskedValue("anonymous-auth", "false"), maskedValue("db.password", 1234)]).toEqual(["false", "********"]);
});

test("a known secret is found as programs print it, also where two overlap", () => {
  const secrets = new Secrets();
  for (const secret of ['a "b" c&d', "abcdefgh", "efghijkl", "http://u:proxy-word@p"]) secrets.add(secret);
  const log = `1 a \\"b\\" c&d 2 ${btoa('a "b" c&d')} 3 a+%22b%22+c%26d 4 abcdefghijkl 5 proxy-word`;
  expect(secrets.redact(log)).toBe("1 ******** 2 ******** 3 ******** 4 ******** 5 ********");
});

test.each([
  "a",
  "a:",
  "://",
  "://a:",
  " ",
  "eyJ",
  "token=",
  "token ",
  'token="\\',
  "-",
  "- ",
  "a.",
  "@",
  "key=on ",
  "\n",
])("a long run of %j is masked without backtracking for ever", (piece) => {
  expect(maskText(`${piece.repeat(2 ** 18 / piece.length)}\n\nAPI_TOKEN=hunter2`)).not.toContain("hunter2");
});
