// This file holds undo and redo. Each tab has its own changes, and keeps them through a reload.

// The limit keeps the changes within the browser's storage.
const MOST_CHANGES = 1000;
const stored = JSON.parse(sessionStorage.getItem(location.pathname)) ?? { done: [], undone: [] }, { done, undone } = stored;
// `unanswered` is the change that is on its way. `travelled` is when the last undo or redo ended.
let unanswered = stored.unanswered, travelled = -Infinity;
// From the start of a save until the next images show, this records whether the user has already asked to undo it.
let saving = null;
// This holds the view that the last undo showed, and the texts of the changes that were undone in a row to reach it.
let lastUndo = {};

// Return all that is needed to bring the view on the screen back, with its crossed-out tiles.
function snapshot() {
  const cards = shown.cards.map(({ row, label, how, dropped }) => ({ row, label, how, dropped }));
  return { shown: { ...shown, cards }, home: { ...home }, randomDue };
}

// Bring a view back. A tile whose label another tab has changed is crossed out, so that a second try leaves it alone.
async function restore(view, isBack = false) {
  const before = view.shown, rows = before.cards.map(({ row }) => row);
  [home, randomDue] = [{ ...view.home }, view.randomDue];
  const skips = skippedIn(before.single ? before : home);
  skips.splice(0, Infinity, ...skips.filter((row) => !rows.includes(row)));
  if (!rows.length || before.kind === "labelled") return show(home, isBack);
  const reply = await load({ kind: "these", rows });
  const cards = reply.cards.map((card, index) => {
    const { how, label: was, dropped } = before.cards[index];
    return { ...card, how, dropped: !before.single && (dropped || card.label !== was) };
  });
  present({ ...before, cards, label: state.classes.find(({ name }) => name === before.label)?.name }, isBack);
}

// Store this tab's changes for a reload, and show `text` beside the buttons.
function drawHistory(text) {
  sessionStorage.setItem(location.pathname, JSON.stringify({ done, undone, unanswered }));
  if (text) $("saved").textContent = $("saved").title = text;
  $("undo").disabled = !done.length;
  $("redo").disabled = !undone.length;
}

// Send a change to the command, and remember the view that it was made in. `text` says what the change does.
const change = (path, body, text) => send({ path, body, text, key: newKey(), view: snapshot() });

// A reload sends an unanswered change again, under its old key, to learn what became of it.
async function send(sent) {
  const { path, body, text, key, view } = (unanswered = sent), before = state.classes;
  drawHistory();
  const reply = await request(path, body, "saving", key).catch(async (error) => {
    drawHistory((unanswered = undefined));
    if (error.isStale) await restore(view);
    throw error;
  });
  done.push({ number: reply.change, text, view });
  done.splice(0, done.length - MOST_CHANGES);
  [undone.length, unanswered] = [0, undefined];
  drawHistory(`${text}.`);
  if (before.some(({ name, key }) => key && state.classes.some((each) => each.name === name && each.key !== key))) {
    showError("The digit keys have changed, because a class's name now begins with a digit, or no longer does.");
  }
}

// Move the last change of `from` to `to`. An undo shows the view that the change was made in, and a redo shows the view
// that the undo left.
function travel(path, from, to, event) {
  if (!from.length || !isIdle()) return;
  const failure = `That was not ${path}ne`;
  if (event.timeStamp - travelled < MIN_VIEWING_MS) return showError(`${failure}: it came too soon after the last one.`);
  act(`${failure}.`, async () => {
    const { number, text, view, left } = from.at(-1), isUndo = path === "undo";
    await request(path, { change: number }, "saving").catch((error) => {
      if (error.isStale) drawHistory(from.pop() && "");
      throw error;
    });
    from.pop();
    to.push({ number, text, view, left: isUndo && snapshot() });
    // The news names every change that was undone in a row, since a second Ctrl-Z is easy to miss.
    const texts = isUndo && lastUndo.shown === shown ? [text, ...lastUndo.texts] : [text];
    drawHistory(`${!isUndo ? "Redone" : texts.length > 1 ? `${texts.length} changes undone` : "Undone"}: ${texts.join("; ")}.`);
    setTyped("");
    await restore(isUndo ? view : left).finally(() => { travelled = performance.now(); });
    lastUndo = isUndo ? { shown, texts } : {};
  });
}

// Undo the last change. If that is still being saved, undo it as soon as it is: the user has seen the slip already.
function undo(event) {
  if (saving) return Object.assign(saving, { undo: event });
  travel("undo", done, undone, event);
}

const redo = (event) => travel("redo", undone, done, event);
