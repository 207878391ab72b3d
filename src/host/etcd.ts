// What etcdctl prints. Its plain format is read, because member ids are too large for JSON's numbers.

export interface EtcdMember {
  id: string;
  /** Empty until it has started once. */
  name: string;
  peerUrl: string;
  clientUrl: string;
  isLearner: boolean;
}

export function parseMember(line: string): EtcdMember {
  const [id = "", , name = "", peerUrl = "", clientUrl = "", learner] = line.split(", ");
  return { id, name, peerUrl, clientUrl, isLearner: learner === "true" };
}

/** Reads the output of `survey` in assets/steps/etcdctl.sh. */
export function parseSurvey(output: string): (EtcdMember & { isHealthy: boolean })[] {
  const lines = output.split("\n");
  return lines
    .filter((line) => line.startsWith("member "))
    .map((line) => parseMember(line.slice("member ".length)))
    .map((member) => ({
      ...member,
      isHealthy: member.clientUrl.split(",").some((url) => lines.includes(`healthy ${url}`)),
    }));
}
