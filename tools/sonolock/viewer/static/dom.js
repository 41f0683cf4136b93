// Elements are only ever given text, never markup.

export const byId = (id) => document.getElementById(id);

export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** Leaves an unchanged text alone, so that it can be selected and is not read out again. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export function setTextOrHide(element, text) {
  setText(element, text);
  element.hidden = !text;
}

/** What was typed into `input` cannot be used. */
export class FieldError extends RangeError {
  constructor(input, problem) {
    super(problem);
    this.input = input;
  }
}

export const isTyping = ({ target }) => target.matches("input:not([type=range])");

/** Return a typed number, or null for an empty field. A typing slip is never taken as empty. */
export function readNumber(input) {
  const text = input.value.trim().replace("−", "-").replace(",", ".");
  if (!text) return null;
  if (/^[+-]?(\d+\.?\d*|\.\d+)$/.test(text) && Number.isFinite(Number(text))) return Number(text);
  throw new FieldError(input, `“${input.value}” is not a number`);
}
