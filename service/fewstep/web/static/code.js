// Requests as code to paste. Names are quoted, so that they stay text in a shell and in Python.

import { key } from "./api.js";

const server = new URL(".", location.href).href.replace(/\/$/, "");
const quoted = (text) => `'${text.replaceAll("'", `'\\''`)}'`;

export function asCurl(requests) {
  const header = key.get() ? ' -H "Authorization: Bearer $FEWSTEP_API_KEY"' : "";
  return requests.map((request) => `curl ${quoted(`${server}/v1/sample`)}${header} -d ${quoted(JSON.stringify(request))}`).join("\n");
}

export function asPython(requests) {
  const calls = requests.map(({ model, ...fields }) => {
    const keywords = Object.entries(fields).map(([name, value]) => `${name}=${JSON.stringify(value)}`);
    return `        client.sample(${[JSON.stringify(model), ...keywords].join(", ")}),`;
  });
  const opening = ["from fewstep_client import Client", "", `with Client(${JSON.stringify(server)}) as client:`];
  return [...opening, "    results = [", ...calls, "    ]"].join("\n");
}
