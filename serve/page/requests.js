// This file talks to the server, and keeps the list of its models up to date.

const WAIT_MS = 15000;
const SLOW_BYTES_A_MS = 50;  // An upload gets more time, enough for a slow mobile link.
const POLL_MS = 5000;

const byId = (id) => document.getElementById(id);
let models = [];
let listings = 0;
let keyRefused = false;

// A Failure is a failed request. `status` is the reply's HTTP status, or 0 if no reply came.
class Failure extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
  get affectsAll() { return [0, 401, 502, 504].includes(this.status); }
  get mayPass() { return ![400, 413, 415].includes(this.status); }
}

// GET `path`, or POST `upload` to it, and return the parsed reply. Throw a Failure if that fails.
async function request(path, upload, bytes = upload?.size ?? 0) {
  const key = byId("key").value.trim();
  if (/[^!-~]/.test(key)) throw new Failure("That API key is wrong.", 401);  // No header can hold such a key.
  const wait = Math.round(WAIT_MS + bytes / SLOW_BYTES_A_MS);
  const signal = AbortSignal.timeout(wait);
  let response, body;
  try {
    const headers = key ? { "X-API-Key": key } : {};
    response = await fetch(path, { method: upload ? "POST" : "GET", body: upload, headers, signal, cache: "no-store" });
    body = await response.blob();
  } catch {
    throw new Failure(signal.aborted
      ? `The server did not answer within ${Math.round(wait / 1000)} seconds. It may be overloaded or stuck.`
      : "The server cannot be reached. Check that it is still running, and that you are online.", 0);
  }
  if (response.status === 401) {
    byId("key-field").hidden = false;
    throw new Failure(key ? "That API key is wrong." : "This server needs an API key. Enter it above.", 401);
  }
  if (response.ok && body.type === "image/jpeg") return { reply: body };
  const reply = await body.text().then(JSON.parse).catch(() => null);
  if (response.ok && reply) return { reply, headers: response.headers };
  throw new Failure(reply?.error ?? `The server, or a proxy before it, answered ${response.status}.`, response.status);
}

function setStatus(text, className = "") {
  const about = byId("about");
  if (about.textContent !== text) Object.assign(about, { className, textContent: text });
}

function setNotice(notice) {
  Object.assign(byId("notice"), { hidden: !notice, textContent: notice });
}

// The address holds the model that the user chose, so that the choice outlasts a reload.
const chosenModel = () => new URLSearchParams(location.hash.slice(1)).get("model");

function describeModel() {
  const model = models.find(({ name }) => name === byId("model").value);
  if (!model) return setStatus(`The model ${byId("model").value}, which you chose, is no longer served. Choose another.`, "error");
  const { name, labels, recipe, provider, version } = model, processor = provider.startsWith("CPU") ? "CPU" : "GPU";
  setStatus(`The model “${name}” has ${labels.length} classes, sees each image at ${recipe.width} × ${recipe.height} pixels, and runs on `
    + `the ${processor}. Its version is ${version}.`);
}

async function listModels() {
  const listing = ++listings;
  const { reply, error } = await request("models").catch((error) => ({ error }));
  if (listing !== listings) return;  // A later call has overtaken this one.
  keyRefused = error?.status === 401;
  if (error) return setStatus(error.message, "error");
  models = reply.models;
  byId("keeping").hidden = !reply.keeps_images;
  // A chosen model that has gone stays chosen, so that no other answers in its place.
  const select = byId("model"), served = models.map(({ name }) => name), wanted = chosenModel() ?? select.value;
  const names = [...new Set([...served, chosenModel() ?? served[0]])];
  // Options are replaced only if they differ, since that closes an open menu.
  if (names.length !== select.length || names.some((name, index) => name !== select[index].value)) {
    select.replaceChildren(...names.map((name) => new Option(name, name, false, name === wanted)));
  }
  if (wanted && select.value !== wanted) setNotice(`The model ${wanted} is no longer served. ${select.value} answers in its place.`);
  byId("model-field").hidden = names.length < 2;
  describeModel();
}

async function poll() {
  if (!document.hidden && !keyRefused) await listModels();
  setTimeout(poll, POLL_MS);
}

const modelQuery = (model) => new URLSearchParams(model ? { model } : {});

// Classify a file. It goes in a form, since the server would take a bare body that begins with a brace for JSON.
async function predict(model, file) {
  const began = performance.now(), form = new FormData();
  form.append("file", file);
  const { reply, headers } = await request(`predict?top_k=999999&${modelQuery(model)}`, form, file.size);
  const inServer = /predict;dur=([\d.]+)/.exec(headers.get("Server-Timing"));
  const times = `${inServer ? `${inServer[1]} ms in the server, ` : ""}${(performance.now() - began).toFixed(1)} ms with the upload`;
  const answering = () => models.find(({ sha256 }) => sha256 === reply.sha256);
  if (byId("about").className || !answering()) await listModels();
  return { reply, times, rules: answering() };
}

byId("model").onchange = ({ target }) => {
  history.replaceState(null, "", `#${modelQuery(target.value)}`);
  describeModel();
};
document.onvisibilitychange = () => { if (!document.hidden && !keyRefused) listModels(); };
listModels().then(() => setTimeout(poll, POLL_MS));
