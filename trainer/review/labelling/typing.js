// This file holds the field in which a class's name is typed, and the list of classes that match it.

// This is how many places the arrow keys have moved the highlight.
let moved = 0;

const typedName = () => $("name").value.normalize().trim();

// Return the class with this name. Case is ignored, unless that would match several classes.
function classNamed(typed) {
  const alike = state.classes.filter(({ name }) => name.toLowerCase() === typed.toLowerCase());
  return alike.find(({ name }) => name === typed) ?? (alike.length === 1 ? alike[0] : undefined);
}

// Return the classes to list: the typed name itself, the names that begin with it, a new class, and the names that
// hold it elsewhere. Those come last, so that a quick "ant" and Enter never saves `elephant`.
function options() {
  const typed = typedName(), exact = classNamed(typed);
  if (!typed) return state.classes;
  const place = ({ name }) => name.toLowerCase().indexOf(typed.toLowerCase());
  const others = state.classes.filter((each) => each !== exact);
  const [starting, holding] = [others.filter((each) => place(each) === 0), others.filter((each) => place(each) > 0)];
  return exact ? [exact, ...starting, ...holding] : [...starting, { name: typed, isNew: true }, ...holding];
}

// Return the option that Enter takes while a name is being typed.
function highlighted() {
  const all = options();
  return typedName() ? all.at(moved % all.length) : undefined;
}

function setTyped(text) {
  [$("name").value, moved] = [text, 0];
  if (!text) $("name").blur();
  drawChoices();
}

// An emptied field gives up the focus, so that the shortcut keys work again. A touch screen keeps its keyboard open.
$("name").oninput = (event) => {
  moved = 0;
  if (!typedName() && !event.isComposing && !matchMedia("(pointer: coarse)").matches) return setTyped("");
  drawChoices();
};

$("name").onkeydown = (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (event.isComposing) return;
  if (event.key === "Escape") setTyped("");
  if (step) {
    event.preventDefault();
    moved += step;
    drawChoices();
  }
};
