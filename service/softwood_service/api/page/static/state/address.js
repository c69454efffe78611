// The place on the page, kept in the address so that it can be sent to someone.

export function currentPlace() {
  const given = new URLSearchParams(location.hash.slice(1));
  return { model: given.get("model"), version: given.get("version"), view: given.get("view") };
}

export function addressOf(place) {
  return `#${new URLSearchParams(Object.entries(place).filter(([, value]) => value))}`;
}

/** Correct the address, without a new step for Back. */
export function amendPlace(changes) {
  const address = addressOf({ ...currentPlace(), ...changes });
  if (address !== location.hash) history.replaceState(null, "", address);
}
