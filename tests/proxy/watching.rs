use toktach::observe::Ending;

use crate::support::*;

#[tokio::test]
async fn a_panic_in_the_observer_leaves_the_clients_bytes_whole() {
    use Fault::*;
    for fault in [Watch, RequestBytes, RequestEnd, ReplyHead, ReplyBytes, End] {
        let rig = Rig::new();
        rig.tap.panic_in(fault);
        let (mut client, mut engine) = rig.ends(POST).await;
        for _ in 0..2 {
            assert_eq!(engine.message().await.1, b"{}");
            let reply = format!("{STREAM}1\r\na\r\n1\r\nb\r\n{LAST_CHUNK}");
            engine.send(reply).await;
            assert_eq!(client.message().await.1, b"ab", "{fault:?}");
            client.send(POST).await;
        }
        if fault != Watch {
            let seen = rig.tap.ended(0).await;
            assert_eq!(seen.ending, Some(Ending::Complete));
            assert_eq!(seen.panics, usize::from(fault != End), "{fault:?}");
            assert_eq!(seen.calls_after_panic, 0);
        }
    }
}

#[tokio::test]
async fn chunks_of_one_read_share_one_instant() {
    for request in BOTH_WAYS {
        let rig = Rig::new();
        let (mut client, mut engine) = rig.open_stream(request).await;
        // More than hyper's buffer holds, and little enough for one segment on loopback.
        engine.send(chunk([b'x'; 200]).repeat(60)).await;
        let seen = rig.tap.once(0, |seen| seen.reply_length == 12_005).await;
        let (first, burst) = seen.instants.split_first().unwrap();
        assert!(burst.iter().all(|instant| *instant == burst[0]));
        assert!(*first < burst[0]);
        engine.send(LAST_CHUNK).await;
        assert_eq!(client.chunks().await.0.len(), 12_000);
    }
}

#[tokio::test]
async fn the_upstream_is_read_ahead_of_a_slow_client() {
    let rig = Rig::with(|settings| settings.read_ahead_bytes = 32 << 20);
    let (mut client, mut engine) = rig.open_stream(POST).await;
    // More than the kernel buffers for a client that is not reading.
    engine.send(chunk(vec![b'x'; 24 << 20])).await;
    engine.send(LAST_CHUNK).await;
    let seen = rig.tap.ended(0).await;
    assert_eq!((seen.ending, seen.held_up), (Some(Ending::Complete), 0));
    assert_eq!(client.chunks().await.0.len(), 24 << 20);
}

#[tokio::test]
async fn the_tap_may_add_headers() {
    let request = "GET / HTTP/1.1\r\nHost: test\r\nx-ask-tap: 1\r\nConnection: x-from-tap\r\n\r\n";
    let head = Rig::new().forwarded(request).await;
    assert_eq!(head.get("x-from-tap"), Some("1"));
}
