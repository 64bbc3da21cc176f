//! The progress bar, on a terminal that `script` provides.

use std::fs;

use crate::harness::Sandbox;

#[test]
fn slow_input_shows_progress_only_on_a_terminal_and_never_in_the_output() {
    let job = b"{ echo fig; sleep 2; echo fig; sleep 1; } | spillmap count >counts";
    let sandbox = Sandbox::with(&[("job", job)]);

    let on_terminal = sandbox.shell("TERM=xterm script --quiet --return -c 'sh job' /dev/null");
    let screen = String::from_utf8_lossy(&on_terminal.succeeds().stdout);
    assert!(screen.contains("reading: 8 B"), "{screen:?}");
    assert_eq!(fs::read(sandbox.path("counts")).unwrap(), b"2\tfig\n");

    sandbox.shell("sh job").prints(b"").is_quiet();
}
