// Who gets the keyboard. A browser presses the focused button on Space and on Enter, so a button
// that kept the focus after its use would arm or zero again on a key that was meant to pause.

/** A button has the focus only from when Tab reaches it until it is pressed. */
export function setUpFocus() {
  const release = () => document.activeElement?.blur();
  // A press that slides off the button is no click, but it would still leave the focus there.
  addEventListener("mousedown", (event) => {
    if (!event.target.closest("button")) return;
    event.preventDefault();
    release();
  });
  // Enter in a field also counts as a click, on its form's button.
  addEventListener("click", (event) => {
    if (event.target.closest("button")) release();
  });
}
