function render({ model, el }) {
  el.classList.add("hl-text-input");
  el.innerHTML = `<div class="widget-text"><input type="text"><button class="jupyter-button mod-primary"></button></div>`;
  const [input, button] = el.firstChild.children;
  input.placeholder = input.ariaLabel = model.get("placeholder");
  button.textContent = model.get("label");
  const updateButton = () => (button.disabled = model.get("disabled"));
  model.on("change:disabled", updateButton);
  updateButton();
  input.onkeydown = (event) => {
    if (event.key === "Enter" && !event.isComposing) button.click();
  };
  button.onclick = () => {
    if (input.value.trim()) model.send({ text: input.value });
    if (model.get("clear_on_submit")) input.value = "";
    input.focus();
  };
}

export default { render };
