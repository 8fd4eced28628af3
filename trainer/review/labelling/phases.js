// The page is always in one phase, and only an idle page takes a choice:
//   idle              The images on the screen wait for the user.
//   loading, saving   A request is on its way.
//   failed            The command does not answer, and the page keeps asking.
//   dialog            Zoom or a question is open.

const $ = (id) => document.getElementById(id);
// After the first time the page says that the command is silent. After the second it sends the request again.
const PATIENCE_MS = 3000, RETRY_AFTER_MS = 15000, RETRY_PAUSE_MS = 1000;
const SILENT = "kcnn label does not answer. If you restarted it, open the new address that it printed.";
const PHASE_TEXTS = { idle: "", dialog: "", loading: "Loading…", saving: "Saving…", failed: SILENT };
let phase = "idle", phaseBegan = 0;

function enter(next, text = PHASE_TEXTS[next]) {
  [phase, phaseBegan] = [next, performance.now()];
  document.body.dataset.phase = next;
  $("phase").textContent = text;
}

const showError = (text) => Object.assign($("error"), { textContent: text, hidden: !text });

// Return whether the page takes input, and tell the user if it does not. Such input is refused rather than queued,
// because it was meant for the images that are being replaced.
function isIdle() {
  if (!["idle", "dialog"].includes(phase)) showError("That key or click was not used: the page was waiting for kcnn label.");
  return phase === "idle";
}

// Run `action` if the page is idle, and be idle again afterwards. If it throws, show `failure` and the cause.
async function act(failure, action) {
  if (!isIdle()) return;
  enter("loading");
  showError("");
  try {
    await action();
  } catch (error) {
    showError(`${error.isAfterChange ? "" : failure} ${error.message}`.trim());
  } finally {
    enter("idle");
  }
}

// Show `dialog` with these children, and resolve when it has closed.
async function showDialog(dialog, ...children) {
  enter("dialog");
  dialog.replaceChildren(...children);
  dialog.showModal();
  await new Promise((resolve) => { dialog.onclose = resolve; });
}

// Send one request. Resolve to its status and reply, or to null if no answer came from this page's command.
async function attempt(path, options, timeout) {
  try {
    const response = await fetch(path, { ...options, signal: AbortSignal.timeout(timeout) });
    return response.status === 403 ? null : { status: response.status, reply: await response.json() };
  } catch {
    return null;
  }
}

const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

// GET `path`, or POST `body` to it, until the command answers. Return the reply, or throw its error. The key lets the
// command recognise a change that it has already made, so a change whose reply was lost is made only once.
async function request(path, body, during = "loading", key = newKey()) {
  const headers = { "Content-Type": "application/json", "Idempotency-Key": key };
  const options = body && { method: "POST", headers, body: JSON.stringify(body) };
  const unknown = during === "saving" ? " Until it answers, it is not known whether your last change was saved." : "";
  const fail = () => enter("failed", SILENT + unknown), alarm = setTimeout(fail, PATIENCE_MS);
  let answer;
  enter(during);
  while (!(answer = await attempt(path, options, RETRY_AFTER_MS))) {
    fail();
    await new Promise((resolve) => setTimeout(resolve, RETRY_PAUSE_MS));
  }
  clearTimeout(alarm);
  if (answer.status !== 200) throw Object.assign(new Error(answer.reply.error), { isStale: answer.status === 409 });
  drawStatus((state = answer.reply.state));
  return answer.reply;
}
