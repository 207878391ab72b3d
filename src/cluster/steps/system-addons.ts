export { mergeProxyConfig } from "../system-objects/kube-proxy.ts";
