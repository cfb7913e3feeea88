//! What a terminal would show of some output: no colours, and of a progress bar only its last frame.
//!
//! The server keeps nothing between two reads of a log. So output is split into what is settled, which a page
//! adds once, and what is open, which may yet be redrawn. The next read begins again where the open part does,
//! and the page replaces that part. Given `one\n10%\r20%`, the line `one` is settled and `20%` is open. If `\r30%\n`
//! follows, the next read is of `20%\r30%\n`, and settles `30%`.
//!
//! Output that moves the cursor up may redraw any line, so it all stays open. Beyond [`MOST_OPEN_BYTES`] it is
//! settled all the same, which leaves one old frame behind.

use std::collections::VecDeque;

/// The most bytes that are read again and again.
const MOST_OPEN_BYTES: usize = 64 << 10;
/// How many lines the cursor can reach.
const ROWS: usize = 200;
/// An escape sequence that has not ended after this many bytes is taken for text.
const LONGEST_ESCAPE: usize = 2048;
const ESCAPE: u8 = 0x1b;
const BACKSPACE: u8 = 0x08;
const BELL: u8 = 0x07;

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Played {
    pub settled: String,
    pub open: String,
    /// How many bytes at the end of the output are to be played again.
    pub open_bytes: usize,
}

struct Screen {
    /// The lines that are out of the cursor's reach.
    above: String,
    /// There is always one.
    rows: VecDeque<String>,
    cursor: usize,
    /// Whether the cursor has come back to the start of its line, so that the next text replaces that.
    is_at_start: bool,
    has_gone_up: bool,
    /// Where in the output the last frame of the cursor's line begins.
    frame: usize,
}

pub(super) fn play(output: &[u8]) -> Played {
    let rows = VecDeque::from([String::new()]);
    let mut screen =
        Screen { above: String::new(), rows, cursor: 0, is_at_start: false, has_gone_up: false, frame: 0 };
    let mut at = 0;
    while let Some(length) = screen.take(&output[at..], at) {
        at += length;
    }
    let is_open = |from: usize| output.len() - from <= MOST_OPEN_BYTES;
    let (open_rows, from) = match screen.has_gone_up {
        false if is_open(screen.frame) => (1, screen.frame),
        true if is_open(0) && screen.above.is_empty() => (screen.rows.len(), 0),
        _ => (0, at),
    };
    let mut rows = Vec::from(screen.rows);
    rows.iter_mut().rev().skip(1).for_each(|row| row.push('\n'));
    let (settled, open) = rows.split_at(rows.len() - open_rows);
    Played { settled: screen.above + &settled.concat(), open: open.concat(), open_bytes: output.len() - from }
}

impl Screen {
    /// Acts on what begins the rest of the output, and returns its length. Nothing, if it is not whole yet.
    fn take(&mut self, rest: &[u8], at: usize) -> Option<usize> {
        match *rest.first()? {
            ESCAPE => return self.escape(rest),
            b'\n' => {
                self.down();
                self.frame = at + 1;
            }
            b'\r' => self.is_at_start = true,
            BACKSPACE if !self.is_at_start => _ = self.rows[self.cursor].pop(),
            byte if is_control(byte) => {}
            _ => return self.print(rest, at),
        }
        Some(1)
    }

    fn print(&mut self, rest: &[u8], at: usize) -> Option<usize> {
        let end = rest.iter().position(|&byte| is_control(byte));
        let length = end.unwrap_or_else(|| rest.len() - unfinished_character(rest));
        if length == 0 {
            return None;
        }
        if std::mem::take(&mut self.is_at_start) {
            self.rows[self.cursor].clear();
            self.frame = at;
        }
        self.rows[self.cursor] += &String::from_utf8_lossy(&rest[..length]);
        Some(length)
    }

    fn down(&mut self) {
        if self.cursor + 1 == self.rows.len() {
            self.rows.push_back(String::new());
        }
        (self.cursor, self.is_at_start) = (self.cursor + 1, true);
        if self.rows.len() > ROWS {
            self.above.extend(self.rows.pop_front());
            self.above.push('\n');
            self.cursor -= 1;
        }
    }

    fn escape(&mut self, rest: &[u8]) -> Option<usize> {
        let kind = *rest.get(1)?;
        let (skipped, is_last): (usize, fn(&u8) -> bool) = match kind {
            b'[' => (2, |byte| !(0x20..0x40).contains(byte)),
            // A title or a link. One that ends in `ESC \` leaves that as a sequence of its own.
            b']' => (2, |byte| matches!(*byte, BELL | ESCAPE | b'\n')),
            _ => (1, |byte| !(0x20..0x30).contains(byte)),
        };
        let Some(last) = rest.iter().take(LONGEST_ESCAPE).skip(skipped).position(is_last) else {
            return (rest.len() >= LONGEST_ESCAPE).then_some(1);
        };
        let last = skipped + last;
        if kind == b'[' {
            let count = str::from_utf8(&rest[skipped..last]).ok().and_then(|digits| digits.parse().ok());
            self.command(rest[last], count.unwrap_or(0));
        }
        Some(last + usize::from(rest[last].is_ascii_graphic()))
    }

    fn command(&mut self, letter: u8, count: usize) {
        match letter {
            b'A' | b'F' => {
                // Lines that an earlier read has settled cannot be redrawn, so new ones stand in for them.
                while self.cursor < count.max(1) && self.rows.len() < ROWS {
                    self.rows.push_front(String::new());
                    self.cursor += 1;
                }
                self.cursor = self.cursor.saturating_sub(count.max(1));
                (self.is_at_start, self.has_gone_up) = (true, true);
            }
            b'B' | b'E' => {
                self.cursor = self.cursor.saturating_add(count.max(1)).min(self.rows.len() - 1);
                self.is_at_start = true;
            }
            b'G' if count <= 1 => self.is_at_start = true,
            b'D' if count >= self.rows[self.cursor].len() => self.is_at_start = true,
            b'K' if self.is_at_start || count > 0 => self.rows[self.cursor].clear(),
            // Clearing the whole screen is left undone, since a log is there to keep what was printed.
            b'J' if count == 0 => {
                self.rows.truncate(self.cursor + 1);
                self.command(b'K', 0);
            }
            _ => {}
        }
    }
}

fn is_control(byte: u8) -> bool {
    byte.is_ascii_control() && byte != b'\t'
}

/// How many bytes at the end begin a character without finishing it.
fn unfinished_character(bytes: &[u8]) -> usize {
    match bytes[bytes.len().saturating_sub(3)..].utf8_chunks().last().map(|chunk| chunk.invalid()) {
        Some(start @ [0xc2..=0xf4, ..]) => start.len(),
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::ChaCha8Rng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    /// What a page shows that has read the output each time that it had come to one of these lengths.
    fn shown(output: &[u8], lengths: impl IntoIterator<Item = usize>) -> String {
        let (mut settled, mut open, mut from) = (String::new(), String::new(), 0);
        for length in lengths.into_iter().chain([output.len()]) {
            let played = play(&output[from..length]);
            assert!(played.open_bytes <= MOST_OPEN_BYTES);
            settled += &played.settled;
            (open, from) = (played.open, length - played.open_bytes);
        }
        settled + &open
    }

    #[test]
    fn output_reads_the_same_wherever_it_is_split() {
        let mixed = ["\x1b[1;32mgrün\x1b(B\x1b[m 🙂\r\n10%\r20%\0".as_bytes(), b"\xff.\n"].concat();
        for (output, expected) in [
            (&mixed[..], "grün 🙂\n20%\u{fffd}.\n"),
            (b"one\n10% done\r100%\r", "one\n100%"),
            (b"building\r\x1b[Kwarning\n\x1b[2K\x1b[1Ga\x1b[1Gb\x1b[99Dc\n", "warning\nc\n"),
            (b"wait |\x08/\x08-\n", "wait -\n"),
            (b"\x1b]0;title\x07\x1b]8;;http://a\x1b\\link\x1b]8;;\x1b\\\n", "link\n"),
            (b"kept\n\x1b[2J\x1b[Htoo\n", "kept\ntoo\n"),
        ] {
            for split in 0..output.len() {
                assert_eq!(shown(output, [split]), expected, "split at {split}");
            }
            assert_eq!(shown(output, 0..output.len()), expected);
        }
    }

    #[test]
    fn bars_on_several_lines_are_redrawn_in_place() {
        let layers = b"pull\na 1%\nb 1%\n\x1b[2A\x1b[2Ka 9%\r\x1b[2B\x1b[1A\x1b[2Kb 7%\r\x1b[1Bdone\n";
        assert_eq!(shown(layers, 20..layers.len()), "pull\na 9%\nb 7%\ndone\n");
        for split in 0..layers.len() {
            assert!(shown(layers, [split]).ends_with("\na 9%\nb 7%\ndone\n"), "split at {split}");
        }
        assert_eq!(shown(b"\router 1\n\rinner 1\x1b[A\n\rinner 2\x1b[A\router 2", []), "outer 2\ninner 2");
    }

    #[test]
    fn little_is_read_again_however_long_a_bar_or_a_line_is() {
        let bar: String = (0..50_000).map(|nth| format!("\r{nth}")).collect();
        assert_eq!(play(bar.as_bytes()), Played { settled: "".into(), open: "49999".into(), open_bytes: 5 });
        for text in ["語".repeat(100_000), "line\n".repeat(60_000)] {
            assert_eq!(shown(text.as_bytes(), (0..text.len()).step_by(10_000)), text);
        }
    }

    #[test]
    fn any_bytes_give_plain_text() {
        let alphabet = b"\x1b\x1b[[]\r\n\x08\x07ABDEFGJK0129;a\xe8\xaa\x9e";
        for seed in 0..500 {
            let mut random = ChaCha8Rng::seed_from_u64(seed);
            let output: Vec<u8> =
                (0..400).map(|_| alphabet[random.random_range(0..alphabet.len())]).collect();
            let text = shown(&output, (0..output.len()).step_by(37));
            assert!(text.bytes().all(|byte| byte == b'\n' || !is_control(byte)), "seed {seed}");
        }
    }
}
