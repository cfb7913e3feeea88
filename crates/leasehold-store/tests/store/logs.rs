//! Attempts' logs.

use leasehold_model::limits::LOG_HALF_BYTES;
use leasehold_store::{LogChunk, Options, Store};

use crate::fixtures::task_id;
use crate::place::{Active, Place, until};

on_every_database!(
    a_log_ignores_repeats_and_allows_gaps,
    a_long_log_keeps_its_start_and_its_end,
    the_oldest_logs_are_dropped_and_their_readers_are_told
);

fn chunk(offset: u64, data: &[u8]) -> LogChunk {
    LogChunk { offset, data: data.to_vec(), dropped: false }
}

async fn a_log_ignores_repeats_and_allows_gaps(place: &Place) {
    let (store, task) = (place.activate().await, task_id(1));
    let appends: [(Option<u64>, &[u8]); 7] = [
        (Some(0), b"ab\0"),
        (Some(0), b"ab\0"),
        (Some(2), b"\0\xff"),
        (None, b"c"),
        (Some(50), b""),
        (Some(10), b"x"),
        (None, b"y"),
    ];
    for (offset, data) in appends {
        store.append_log(task, 1, offset, data.to_vec()).await.unwrap();
    }
    store.append_log(task, u32::MAX, Some(u64::MAX), b"far".to_vec()).await.unwrap();
    assert_eq!(store.read_log(task, 1, 0).await.unwrap(), [chunk(0, b"ab\0\xffc"), chunk(10, b"xy")]);
    assert_eq!(store.read_log(task, 1, 4).await.unwrap(), [chunk(4, b"c"), chunk(10, b"xy")]);
    assert_eq!(store.read_log(task, 1, 12).await.unwrap(), []);
    assert_eq!(store.read_log(task, 1, u64::MAX).await.unwrap(), []);
    assert_eq!(store.read_log(task, 2, 0).await.unwrap(), []);
    assert_eq!(store.read_log(task, u32::MAX, 0).await.unwrap()[0].data, b"far");
}

/// Reads to the end, and joins what is contiguous.
async fn read_all(store: &dyn Store) -> Vec<LogChunk> {
    let (mut all, mut offset) = (Vec::<LogChunk>::new(), 0);
    loop {
        let chunks = store.read_log(task_id(1), 1, offset).await.unwrap();
        if chunks.is_empty() {
            return all;
        }
        assert!(chunks.iter().map(|chunk| chunk.data.len()).sum::<usize>() < 2 << 20);
        for chunk in chunks {
            let end = chunk.offset + chunk.data.len() as u64;
            match all.last_mut() {
                Some(last) if chunk.offset == offset => last.data.extend(chunk.data),
                _ => all.push(chunk),
            }
            offset = end;
        }
    }
}

async fn a_long_log_keeps_its_start_and_its_end(place: &Place) {
    const HALF: usize = LOG_HALF_BYTES as usize;
    let store = place.activate().await;
    let text = (0..=250).collect::<Vec<u8>>().repeat(80_000);
    let mut written = 0;
    for (end, kept) in [
        (2 * HALF, vec![chunk(0, &text[..2 * HALF])]),
        (2 * HALF + 1, vec![chunk(0, &text[..HALF]), chunk(LOG_HALF_BYTES + 1, &text[HALF + 1..=2 * HALF])]),
        (
            text.len(),
            vec![chunk(0, &text[..HALF]), chunk((text.len() - HALF) as u64, &text[text.len() - HALF..])],
        ),
    ] {
        for piece in text[written..end].chunks(700_001) {
            store.append_log(task_id(1), 1, Some(written as u64), piece.to_vec()).await.unwrap();
            written += piece.len();
        }
        assert!(read_all(&*store).await == kept, "after {end} bytes");
    }
}

/// The task with the lowest number prints last, and so keeps its log.
async fn the_oldest_logs_are_dropped_and_their_readers_are_told(place: &Place) {
    const EACH: u64 = 1 << 18;
    let store =
        Active::open_with(&place.location, Options { log_bytes: 8 * EACH, ..Options::default() }).await;
    for seq in (1..=20).rev() {
        store.append_log(task_id(seq), 1, None, vec![b'x'; EACH as usize]).await.unwrap();
    }
    let kept = async || {
        let mut bytes = 0;
        for seq in 1..=20 {
            let chunks = store.read_log(task_id(seq), 1, 0).await.unwrap();
            assert_eq!((chunks.len(), chunks[0].dropped), (1, chunks[0].offset > 0));
            bytes += chunks[0].data.len() as u64;
        }
        bytes
    };
    until("the logs are within their bound", async || kept().await <= 8 * EACH).await;
    assert!(kept().await >= 5 * EACH);
    assert!(store.read_log(task_id(1), 1, 0).await.unwrap() == [chunk(0, &[b'x'; EACH as usize])]);

    let oldest = task_id(20);
    assert_eq!(store.read_log(oldest, 1, 7).await.unwrap(), [LogChunk { dropped: true, ..chunk(EACH, b"") }]);
    assert_eq!(store.read_log(oldest, 1, EACH).await.unwrap(), []);
    assert_eq!(store.log_end(oldest, 1).await, Ok(EACH));
    // A repeat brings nothing back, and the log goes on from its end.
    store.append_log(oldest, 1, Some(0), b"again".to_vec()).await.unwrap();
    store.append_log(oldest, 1, None, b"more".to_vec()).await.unwrap();
    assert_eq!(
        store.read_log(oldest, 1, 0).await.unwrap(),
        [LogChunk { dropped: true, ..chunk(EACH, b"more") }]
    );
}
