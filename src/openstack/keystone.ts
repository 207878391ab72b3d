import { z } from "zod";
import { Catalog, versionedRoot } from "./catalog.ts";
import { CloudError, type Request } from "./error.ts";
import type { Credential, Login } from "./login.ts";
import { readJson, type Transport, unexpected } from "./transport.ts";

export interface Session {
  token: string;
  projectId: string;
  projectName: string;
  userId: string;
  catalog: Catalog;
}

const endpoint = z.object({ interface: z.string(), url: z.string(), region_id: z.string().nullish() });
const issued = z.object({
  token: z.object({
    user: z.object({ id: z.string() }),
    project: z.object({ id: z.string(), name: z.string() }).optional(),
    catalog: z.array(z.object({ type: z.string().default(""), endpoints: z.array(endpoint) })).default([]),
  }),
});

export async function logIn(login: Login, transport: Transport, signal: AbortSignal): Promise<Session> {
  const url = new URL(`${versionedRoot("identity", login.authUrl)}/auth/tokens`);
  const request: Request = { service: "identity", method: "POST", url, body: { auth: authOf(login.credential) } };
  const from = login.source ? ` The login comes from ${login.source}.` : "";
  const reply = await transport.send(request, signal, true).catch((error: unknown) => {
    if (!(error instanceof CloudError) || error.status === undefined || error.status === 429 || error.transient)
      throw error;
    const { status, said } = error;
    const hint = `${status === 401 ? CHECKS[login.credential.type] : "check `auth_url`."}${from}`;
    // No HTTP status is attached: a caller would mistake it for the answer to its own request.
    throw new CloudError("login-failed", `cannot log in: ${error.message}`, { said, hint });
  });
  const token = reply.header("x-subject-token");
  const { data } = issued.safeParse(readJson(request, reply));
  if (!token || !data) throw unexpected(request, "holds no token");
  const { user, project, catalog } = data.token;
  if (!project) {
    throw new CloudError("login-failed", "the login is for no project", {
      hint: `set \`project_name\` or \`project_id\`.${from}`,
    });
  }
  return {
    token,
    projectId: project.id,
    projectName: project.name,
    userId: user.id,
    catalog: new Catalog(login, catalog, project.id),
  };
}

const CHECKS: Record<Credential["type"], string> = {
  password: "check the user, the password, the project and their domains.",
  "application-credential": "check the application credential's id and secret, and that it has not expired.",
  token: "the token may have expired. A password or an application credential lasts through a long run.",
};

function authOf(credential: Credential): object {
  // An application credential has its project, and Keystone refuses a request that names one.
  if (credential.type === "application-credential") {
    const { id, name, user, secret } = credential;
    return { identity: { methods: ["application_credential"], application_credential: { id, name, user, secret } } };
  }
  const scope = credential.project && { project: credential.project };
  if (credential.type === "token") return { identity: { methods: ["token"], token: { id: credential.token } }, scope };
  const user = { ...credential.user, password: credential.password };
  return { identity: { methods: ["password"], password: { user } }, scope };
}
