// display/controls.js precedes this module.
const LAYOUT = `<div class="hl hl-stop-row"><button type="button" class="hl-emergency">Emergency stop</button>
  <p class="hl-bad mathjax_ignore" role="alert"></p></div><div></div><div></div><div></div>`;
const CONTROLS = `
  <label><input name="on" type="checkbox"> LED</label>
  <span><input name="color" type="color" aria-label="LED colour">
  <input name="intensity" type="range" min="0" max="100" aria-label="LED intensity"></span>
  <label for="hl-angle">Servo</label><input id="hl-angle" name="angle" type="range">`;

const subshellIds = new Map();

// An ordinary widget message waits for a busy cell. A message to a kernel subshell is handled on its own thread.
// It is a comm_open, because ipykernel redirects a comm_msg to the shell that last used the comm.
async function sendEmergencyStop(model) {
  const kernel = model.widget_manager?.kernel;
  if (!kernel?.supportsSubshells) return model.send({ emergency_stop: true });
  const widgetId = model.get("widget_id");
  if (!subshellIds.has(widgetId)) subshellIds.set(widgetId, (await kernel.requestCreateSubshell({}).done).content.subshell_id);
  const id = Math.random().toString(36).slice(2);
  const header = { msg_id: id, msg_type: "comm_open", subshell_id: subshellIds.get(widgetId), session: kernel.clientId };
  kernel.sendShellMessage({
    channel: "shell",
    header: { ...header, username: kernel.username, date: new Date().toISOString(), version: "5.3" },
    parent_header: {},
    metadata: {},
    content: { comm_id: id, target_name: `hailo_lab.emergency_stop.${widgetId}`, data: {} },
  });
}

function render({ model, el }) {
  // Make each id unique: a duplicate could resolve to an SVG filter in a hidden tab, which does not render.
  const suffix = Math.random().toString(36).slice(2);
  const makeIdsUnique = (markup) => markup.replace(/(id="|for="|url\(#)hl-/g, `$1hl-${suffix}-`);
  const observeTrait = (name, callback) => {
    model.on(`change:${name}`, () => callback(model.get(name)));
    callback(model.get(name));
  };

  el.innerHTML = LAYOUT;
  const [stopRow, picture, devices, automations] = el.children;
  stopRow.querySelector("button").onclick = () => sendEmergencyStop(model);
  observeTrait("error_message", (message) => (stopRow.querySelector("p").textContent = message));
  observeTrait("svg", (svg) => patchHtml(picture, makeIdsUnique(svg)));
  observeTrait("devices_html", (html) => patchHtml(devices, html));
  observeTrait("automations_html", (html) => patchHtml(automations, html));
  attachControls(el, (control) => model.send({ control }));
  const hideStillPicture = `.hl-still-${model.get("widget_id")}{display:none}`;
  el.append(Object.assign(document.createElement("style"), { textContent: hideStillPicture }));
  if (!model.get("controls")) return;

  const form = Object.assign(document.createElement("form"), { className: "hl hl-controls", innerHTML: makeIdsUnique(CONTROLS) });
  picture.after(form);
  const { on, color, intensity, angle } = form.elements;
  on.onchange = () => model.send({ led: { on: on.checked } });
  color.oninput = () => model.send({ led: { on: true, color: color.value } });
  intensity.oninput = () => model.send({ led: { on: true, intensity: intensity.valueAsNumber } });
  angle.oninput = () => model.send({ servo: angle.valueAsNumber });
  observeTrait("values", (values) => {
    [angle.min, angle.max] = values.limits;
    on.checked = values.on;
    for (const input of [color, intensity, angle]) if (!input.matches(":active")) input.value = values[input.name];
  });
}

export default { render };
