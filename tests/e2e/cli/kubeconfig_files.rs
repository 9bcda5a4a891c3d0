//! The management cluster's kubeconfig: lists of files, and files that cannot be used.

use std::net::SocketAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use super::{assert_mentions, failure, json_of, row};

#[tokio::test]
async fn a_list_may_have_an_absent_file_and_an_empty_current_context() {
    let world = crate::world().start().await;
    world.create_cluster("a").await;
    let blank = "apiVersion: v1\nkind: Config\nclusters: null\ncurrent-context: \"\"\n";
    let blank = world.files.write("blank", blank).unwrap();
    let absent = world.files.path().join("absent");
    let status = async |files: &[&std::path::PathBuf]| {
        let list = std::env::join_paths(files).unwrap();
        let launch = world.cli().env("KUBECONFIG", list);
        launch.output(&["status", "-n", &world.tenant]).await
    };

    let table = status(&[&absent, &blank, &world.plane.kubeconfig()]).await;
    assert_eq!(row(&table.success(), "a")[1], "False");
    assert_mentions(failure(&status(&[&blank]).await, 1), &["current-context"]);
    assert_mentions(
        failure(&status(&[&absent]).await, 1),
        &["KUBECONFIG", "absent"],
    );
}

#[tokio::test]
async fn the_key_at_fault_is_named_and_no_value_is_quoted() {
    const SECRET: &str = "hunter2";
    let world = crate::world().start().await;
    let encoded = |text: &str| BASE64_STANDARD.encode(text);
    let [own, other] = [(); 2].map(|()| rcgen::generate_simple_self_signed([]).unwrap());
    let [certificate, key] =
        [own.cert.pem(), own.signing_key.serialize_pem()].map(|it| encoded(&it));
    let pair = |certificate: &str, key: &str| json!({"client-certificate-data": certificate, "client-key-data": key});
    let damaged = |kind| {
        encoded(&format!(
            "-----BEGIN {kind}-----\nAAAA\n-----END {kind}-----\n"
        ))
    };
    let exec = |command, args: &[&str]| json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": command, "args": args}});
    let server = world.plane.admin().address.to_string();
    let clusters = [
        ("server", json!(server), "`server`"),
        ("server", json!("/hunter2"), "`server`"),
        ("server", json!("https://a b"), "`server`"),
        ("server", json!(null), "`server`"),
        ("tls-server-name", json!("a b"), "`tls-server-name`"),
        (
            "proxy-url",
            json!("socks4://me:hunter2@127.0.0.1:1"),
            "`proxy-url`",
        ),
        (
            "insecure-skip-tls-verify",
            json!(SECRET),
            "`insecure-skip-tls-verify`",
        ),
        (
            "certificate-authority-data",
            json!("hunter2!"),
            "`certificate-authority-data` is not base64",
        ),
        (
            "certificate-authority-data",
            json!(encoded(SECRET)),
            "holds no PEM certificate",
        ),
        (
            "certificate-authority-data",
            json!(damaged("CERTIFICATE")),
            "`certificate-authority-data`",
        ),
        (
            "certificate-authority-data",
            json!(certificate),
            "`certificate-authority-data`",
        ),
    ];
    let users = [
        (json!({"token": "hunter2\n"}), "`token`"),
        (json!({"token": [SECRET]}), "`token`"),
        (json!({"tokenFile": SECRET}), "`tokenFile`"),
        (json!({"as": "hunter2\n"}), "`as`"),
        (
            json!({"client-certificate-data": certificate}),
            "`client-key-data` is missing",
        ),
        (
            json!({"client-certificate-data": certificate, "client-key": SECRET}),
            "`client-key`",
        ),
        (
            pair(&certificate, &encoded(SECRET)),
            "`client-key-data` holds no",
        ),
        (
            pair(&certificate, &damaged("PRIVATE KEY")),
            "`client-key-data` is damaged",
        ),
        (
            pair(&encoded(SECRET), &key),
            "`client-certificate-data` holds no",
        ),
        (
            pair(&damaged("CERTIFICATE"), &key),
            "`client-certificate-data` is not",
        ),
        (pair(&encoded(&other.cert.pem()), &key), "is not the key of"),
        (exec("/absent", &[]), "cannot run the `command`"),
        (
            exec("/bin/sh", &["-c", "echo hunter2; exit 7"]),
            "status: 7",
        ),
    ];
    let good = json_of(&world.plane.admin().kubeconfig());
    let clusters = clusters.map(|(key, value, words)| {
        let mut file = good.clone();
        file["clusters"][0]["cluster"][key] = value;
        (format!("{file:#}"), words)
    });
    let users = users.map(|(user, words)| {
        let mut file = good.clone();
        file["users"][0]["user"] = user;
        (format!("{file:#}"), words)
    });
    let unparsed = [(
        "users: [{name: me, user: hunter2".to_owned(),
        "not valid YAML",
    )];

    for (text, words) in clusters.into_iter().chain(users).chain(unparsed) {
        let file = world.files.write("kubeconfig", text).unwrap();
        let output = world
            .cli()
            .env("KUBECONFIG", file)
            .output(&["status"])
            .await;
        let error = failure(&output, 1);
        assert_mentions(error, &[words]);
        assert!(
            !error.contains(SECRET) && !error.contains("panicked"),
            "{error}"
        );
    }
}

#[tokio::test]
async fn base64_may_be_wrapped_in_lines() {
    let world = crate::world().start().await;
    let wrapped = |pem: String| {
        let encoded = BASE64_STANDARD.encode(pem);
        let lines: Vec<_> = encoded.as_bytes().chunks(64).collect();
        String::from_utf8(lines.join(&b"\r\n"[..])).unwrap() + "\n"
    };
    // The API server does not know this certificate, and goes by the token.
    let own = rcgen::generate_simple_self_signed([]).unwrap();
    let mut file = json_of(&world.api.endpoint().kubeconfig());
    file["clusters"][0]["cluster"]["certificate-authority-data"] =
        wrapped(world.api.endpoint().ca).into();
    let user = &mut file["users"][0]["user"];
    user["client-certificate-data"] = wrapped(own.cert.pem()).into();
    user["client-key-data"] = wrapped(own.signing_key.serialize_pem()).into();

    let path = world.files.write("kubeconfig", file.to_string()).unwrap();
    let launch = world.cli().env("KUBECONFIG", path);
    launch.output(&["status"]).await.success();
    let kubectl = world
        .kubectl_as(&file.to_string(), &["get", "--raw", "/api"])
        .await;
    kubectl.success();
}

/// Serves one client of a SOCKS5 proxy, who must give a password and ask for `hub.invalid:443`.
async fn relay_socks(mut client: TcpStream, upstream: SocketAddr) {
    let exchanges: [(&[u8], &[u8]); 3] = [
        (b"\x05\x01\x02", b"\x05\x02"),
        (b"\x01\x02me\x06secret", b"\x01\x00"),
        (
            b"\x05\x01\x00\x03\x0bhub.invalid\x01\xbb",
            b"\x05\x00\x00\x01\0\0\0\0\0\0",
        ),
    ];
    for (expected, answer) in exchanges {
        let mut received = vec![0; expected.len()];
        client.read_exact(&mut received).await.unwrap();
        assert_eq!(received, expected);
        client.write_all(answer).await.unwrap();
    }
    let mut server = TcpStream::connect(upstream).await.unwrap();
    copy_bidirectional(&mut client, &mut server).await.ok();
}

#[tokio::test]
async fn the_api_server_is_reached_through_a_socks_proxy() {
    let world = crate::world().start().await;
    world.create_cluster("a").await;
    let server = world.plane.admin();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut file = json_of(&server.kubeconfig());
    let cluster = &mut file["clusters"][0]["cluster"];
    cluster["server"] = "https://hub.invalid".into();
    cluster["tls-server-name"] = server.address.ip().to_string().into();
    cluster["proxy-url"] = format!("socks5://me:secret@{}", listener.local_addr().unwrap()).into();
    let _proxy = AbortOnDropHandle::new(tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(relay_socks(client, server.address));
        }
    }));

    let path = world.files.write("kubeconfig", file.to_string()).unwrap();
    let launch = world.cli().env("KUBECONFIG", path);
    let table = launch.output(&["status", "-n", &world.tenant]).await;
    assert_eq!(row(&table.success(), "a")[1], "False");
}
