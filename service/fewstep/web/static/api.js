// Calls to the server. Every failure is an Error whose message can be shown.

/** The server's key, which lasts as long as this tab. */
export const key = {
  get: () => sessionStorage.getItem("key"),
  set: (text) => sessionStorage.setItem("key", text.trim()),
};

async function call(path, body, signal) {
  const post = body && { method: "POST", body: JSON.stringify(body) };
  const headers = key.get() ? { authorization: `Bearer ${key.get()}` } : {};
  const response = await fetch(path, { ...post, headers, signal }).catch((error) => {
    throw signal?.aborted ? error : new Error("The server cannot be reached. Is it still running?");
  });
  if (response.ok) return response;
  const refusal = await response.json().catch(() => null);
  const message = refusal?.error?.message ?? `The server answered with status ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status });
}

export async function listModels() {
  const { data } = await (await call("v1/models")).json();
  const served = data.filter((model) => !model.arms);
  return served.sort((one, other) => one.id.localeCompare(other.id, "en", { numeric: true }));
}

/** The JSON reply. It waits for a server that is starting. */
export async function sample(request, signal) {
  for (;;) {
    try {
      return await (await call("v1/sample", request, signal)).json();
    } catch (error) {
      if (error.status !== 503) throw error;
      await new Promise((resolve) => setTimeout(resolve, 500));
    }
  }
}

export async function compare(request, signal, onProgress) {
  const response = await call("v1/compare", { ...request, stream: true }, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let text = "";
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    const events = (text + part.value).split("\n\n");
    text = events.pop();
    for (const event of events) {
      const [, name, json] = event.match(/^event: (\w+)\ndata: (.*)$/s);
      const data = JSON.parse(json);
      if (name === "result") return data;
      if (name === "error") throw new Error(data.error.message);
      onProgress(data);
    }
  }
  throw new Error("The connection closed before the comparison ended.");
}
