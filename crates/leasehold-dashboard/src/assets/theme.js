// Runs before the page is painted, so that a chosen theme does not flash the other one.
try {
  const theme = localStorage.getItem("leasehold-theme");
  if (theme) document.documentElement.dataset.theme = theme;
} catch {
  // Storage is forbidden: follow the system.
}
