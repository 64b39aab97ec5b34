use std::sync::Arc;

use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};
use toktach::proxy::{Proxy, Refusal, Settings, TlsFiles};
use toktach::tls;

use crate::support::framed::{Client, Engine, post, rest, whole};
use crate::support::*;

/// A self-signed certificate and its key, in files.
pub struct Identity {
    files: TlsFiles,
    folder: TempDir,
}

impl Identity {
    pub fn new(name: &str) -> Self {
        let made = rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
        let folder = TempDir::new().unwrap();
        let files = TlsFiles {
            certificate: folder.path().join("cert.pem"),
            key: folder.path().join("key.pem"),
        };
        std::fs::write(&files.certificate, made.cert.pem()).unwrap();
        std::fs::write(&files.key, made.signing_key.serialize_pem()).unwrap();
        Self { files, folder }
    }

    pub fn trust_as_upstream(&self, settings: &mut Settings) {
        let port = settings.upstream.port_u16().unwrap();
        settings.upstream = format!("https://localhost:{port}").parse().unwrap();
        settings.upstream_ca = Some(self.files.certificate.clone());
    }

    async fn accept(&self, rig: &Rig, alpn: &[&str]) -> Option<server::TlsStream<TcpStream>> {
        let chain = tls::certificates(&self.files.certificate).unwrap();
        let key = tls::private_key(&self.files.key).unwrap();
        let mut config = tls::server_config(chain, key).unwrap();
        config.alpn_protocols = alpn.iter().map(|&name| name.into()).collect();
        let handshake = TlsAcceptor::from(Arc::new(config)).accept(rig.accept_socket().await);
        soon("the handshake", handshake).await.ok()
    }

    async fn connect(&self, rig: &Rig, alpn: &str) -> client::TlsStream<TcpStream> {
        let roots = tls::roots(Some(&self.files.certificate)).unwrap();
        let mut config = tls::client_config(roots, None).unwrap();
        config.alpn_protocols = vec![alpn.into()];
        let connector = TlsConnector::from(Arc::new(config));
        let handshake = connector.connect("localhost".try_into().unwrap(), rig.connect().await);
        let stream = soon("the handshake", handshake).await.unwrap();
        assert_eq!(stream.get_ref().1.alpn_protocol(), Some(alpn.as_bytes()));
        stream
    }
}

fn tls_on_both_sides() -> (Identity, Rig) {
    let identity = Identity::new("localhost");
    let rig = Rig::with(|settings| {
        identity.trust_as_upstream(settings);
        settings.listener_tls = Some(identity.files.clone());
    });
    (identity, rig)
}

#[tokio::test]
async fn http1_passes_over_tls_on_both_sides() {
    let (identity, rig) = tls_on_both_sides();
    let mut client = Peer::new(identity.connect(&rig, "http/1.1").await);
    client.send(POST).await;
    let mut engine = Peer::new(identity.accept(&rig, &[]).await.unwrap());
    let bulk = noise(&mut fastrand::Rng::with_seed(5), 1 << 20);
    let reply = [STREAM.as_bytes(), &chunk(&bulk)].concat();

    assert_eq!(engine.message().await.1, b"{}");
    let whole_reply = [&reply, LAST_CHUNK.as_bytes()].concat();
    assert!(tokio::join!(engine.send(whole_reply), client.message()).1.1 == bulk);

    // The same connections again, and this time the engine breaks off.
    client.send(POST).await;
    engine.message().await;
    let break_off = async move { engine.send(reply).await };
    let receive = async {
        client.head().await;
        client.chunks().await
    };
    assert!(tokio::join!(break_off, receive).1 == (bulk, None));
}

#[tokio::test]
async fn http2_is_negotiated_over_tls_on_both_sides() {
    let (identity, rig) = tls_on_both_sides();
    let mut client = Client::over(identity.connect(&rig, "h2").await).await;
    let reply = client.send(post(whole("{}")));
    let mut engine = Engine::over(identity.accept(&rig, &["h2", "http/1.1"]).await.unwrap());
    let (request, feed) = engine.call().await.stream();
    assert_eq!(request.uri().scheme_str(), Some("https"));
    feed.data("hi");
    drop(feed);
    assert_eq!(rest(reply.await.into_body()).await.0, b"hi");

    // A WebSocket needs HTTP/1.1, even from an engine that prefers HTTP/2.
    let mut client = Peer::new(identity.connect(&rig, "http/1.1").await);
    let upgrade =
        "GET / HTTP/1.1\r\nHost: test\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n";
    client.send(upgrade).await;
    let mut engine = Peer::new(identity.accept(&rig, &["h2", "http/1.1"]).await.unwrap());
    assert_eq!(engine.head().await.get("upgrade"), Some("websocket"));
}

#[tokio::test]
async fn leaving_over_tls_closes_the_upstream() {
    let (identity, rig) = tls_on_both_sides();
    let mut client = Peer::new(identity.connect(&rig, "http/1.1").await);
    client.send(format!("{POST}\r\n")).await;
    let mut engine = Peer::new(identity.accept(&rig, &[]).await.unwrap());
    engine.message().await;
    drop(client);
    engine.assert_closed().await;
}

#[tokio::test]
async fn an_upstream_with_the_wrong_certificate_gets_nothing() {
    let (trusted, misnamed) = (Identity::new("localhost"), Identity::new("other.test"));
    let untrusted = Identity::new("localhost");
    for (ca, presented) in [(&trusted, &untrusted), (&misnamed, &misnamed)] {
        let rig = Rig::with(|settings| ca.trust_as_upstream(settings));
        let mut client = rig.client(POST).await;
        assert!(presented.accept(&rig, &[]).await.is_none());
        let message = client.bad_gateway("upstream_unreachable").await;
        assert!(message.contains("certificate"));
    }
}

#[tokio::test]
async fn plain_http_to_a_tls_listener_is_counted() {
    let (_identity, rig) = tls_on_both_sides();
    let (_alert, _) = rig.client(POST).await.rest().await;
    rig.tap.assert_refused(&[Refusal::TlsHandshake]).await;
}

#[test]
fn a_bad_tls_file_stops_start_up_with_its_setting_and_path() {
    let (good, other) = (Identity::new("localhost"), Identity::new("localhost"));
    let TlsFiles { certificate, key } = &good.files;
    let missing = &good.folder.path().join("missing.pem");
    for (setting, culprit, [ca, certificate, key]) in [
        ("upstream_ca", missing, [missing, certificate, key]),
        ("upstream_ca", key, [key, certificate, key]),
        ("tls_cert", key, [certificate, key, key]),
        ("tls_key", certificate, [certificate; 3]),
        (
            "tls_key",
            &other.files.key,
            [certificate, certificate, &other.files.key],
        ),
    ] {
        let mut settings = Settings::new("https://localhost".parse().unwrap());
        settings.upstream_ca = Some(ca.clone());
        settings.listener_tls = Some(TlsFiles {
            certificate: certificate.clone(),
            key: key.clone(),
        });
        let result = Proxy::new(settings, Arc::new(Recorder::default()));
        let message = result.err().unwrap().to_string();
        assert!(message.starts_with(setting), "{message}");
        assert!(message.contains(culprit.to_str().unwrap()), "{message}");
    }
}
