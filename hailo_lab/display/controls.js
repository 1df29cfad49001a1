// Updates the DOM in place, so that CSS transitions apply and a control keeps its focus and its pointer.
function patchChildren(parent, source) {
  [...source.childNodes].forEach((next, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(next.cloneNode(true));
    else if (old.nodeName !== next.nodeName) old.replaceWith(next.cloneNode(true));
    else if (old.nodeType === Node.TEXT_NODE) old.data === next.data || (old.data = next.data);
    else {
      for (const name of old.getAttributeNames()) if (!next.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of next.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
      if (old.matches("input:not(:active)")) old.value = next.getAttribute("value");
      patchChildren(old, next);
    }
  });
  while (parent.childNodes.length > source.childNodes.length) parent.lastChild.remove();
}

function patchHtml(element, html) {
  patchChildren(element, document.createRange().createContextualFragment(html));
}

// Calls `sendRequest` with the fields of a `ControlRequest` when a control inside `element` is used.
function attachControls(element, sendRequest) {
  element.addEventListener("input", ({ target }) => {
    if (target.dataset.input) sendRequest({ input: target.dataset.input, value: target.valueAsNumber });
  });
  element.addEventListener("pointerdown", ({ target, pointerId, button }) => {
    const input = target.dataset.push;
    if (!input || button !== 0) return;
    target.setPointerCapture(pointerId);
    target.addEventListener("lostpointercapture", () => sendRequest({ input, value: 0 }), { once: true });
    sendRequest({ input, value: 1 });
  });
  element.addEventListener("click", ({ target, detail: clickCount }) => {
    const { push, toggle, cancel, cancelAll } = target.dataset;
    if (push && clickCount === 0) for (const value of [1, 0]) sendRequest({ input: push, value }); // A key press.
    if (toggle) sendRequest({ input: toggle, value: Number(target.ariaChecked !== "true") });
    // The second click of a double click would cancel the automation that moved up.
    if (cancel && clickCount < 2) sendRequest({ cancel: Number(cancel) });
    if (cancelAll !== undefined) sendRequest({ cancel_all: true });
  });
}
