use std::collections::BTreeMap;

use proptest::prelude::*;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{
    read::{MAX_BYTES, MAX_DEPTH, MAX_NODES},
    *,
};
use crate::input::text::as_people_save_it;

fn refusal(text: impl AsRef<[u8]>) -> Cause {
    let cause = parse::<Value>(text.as_ref()).unwrap_err().cause;
    // The limits hold also for the parts that a caller has no use for.
    let ignored = parse::<IgnoredAny>(text.as_ref()).unwrap_err().cause;
    assert_eq!(cause, ignored);
    cause
}

#[test]
fn reads_files_as_people_save_them() {
    for text in [
        "apps:\n- name: é\n",
        "# mine\n---\napps: # all\n  - name: é\n---\n# end\n",
        "%YAML 1.1\n---\napps: [{name: 'é'}]\n...\n",
        "{\n\t\"apps\": [\n\t\t{\"name\":\"\\u00e9\"}\n\t]\n}\n",
        "<<: &base\n  apps:\n  - name: é\n",
    ] {
        for bytes in as_people_save_it(text) {
            assert_eq!(
                parse(&bytes),
                Ok(json!({"apps": [{"name": "é"}]})),
                "{text}"
            );
        }
    }
}

#[test]
fn no_content_reads_as_null() {
    for text in [
        "",
        "\n",
        "# nothing\n",
        "---\n",
        "---\n---\n",
        "null",
        "\u{feff}",
    ] {
        assert_eq!(parse(text.as_bytes()), Ok(Value::Null), "{text}");
        assert_eq!(parse::<Vec<u8>>(text.as_bytes()), Err(Cause::Empty.into()));
    }
}

#[test]
fn errors_give_cause_and_line_but_nothing_of_the_input() {
    for (text, cause, line) in [
        ("a: 1\nb: secret\n", Cause::WrongType, 2),
        ("a: 1\nb: 2\n]secret\n", Cause::Syntax, 3),
        ("secret: 1\nsecret: 2\n", Cause::DuplicateKey, 2),
        ("a: *secret\n", Cause::UnknownAnchor, 1),
    ] {
        let error = parse::<BTreeMap<String, u8>>(text.as_bytes()).unwrap_err();
        assert_eq!((error.cause, error.line), (cause, Some(line)), "{text}");
        assert!(error.to_string().starts_with(&format!("line {line}: ")));
        assert!(!format!("{error} {error:?}").contains("secret"));
    }
    assert_eq!(refusal("a: 1\n---\nb: 2\n"), Cause::SeveralDocuments);
    assert_eq!(refusal(b"a: \xe9\n"), Cause::Encoding);
    assert_eq!(refusal(b"a\0:\0"), Cause::Encoding);
}

#[test]
fn refuses_what_is_past_a_limit() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    assert!(parse::<Value>(nested(MAX_DEPTH).as_bytes()).is_ok());
    assert_eq!(refusal(nested(MAX_DEPTH + 1)), Cause::TooDeep);
    assert_eq!(refusal(nested(100_000)), Cause::TooDeep);
    assert_eq!(refusal("- ".repeat(100_000)), Cause::TooDeep);
    assert_eq!(refusal("#".repeat(MAX_BYTES + 1)), Cause::TooLarge);
    assert_eq!(refusal("- a\n".repeat(MAX_NODES)), Cause::TooManyValues);
}

#[test]
fn refuses_aliases_that_multiply() {
    let mut laughs = String::from("a0: &a0 [x, x]\n");
    for level in 1..30 {
        laughs += &format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1);
    }
    assert_eq!(refusal(laughs), Cause::AliasExpansion);
    let echoes = format!("- &a {}\n{}", "x".repeat(100_000), "- *a\n".repeat(100));
    assert_eq!(refusal(echoes), Cause::AliasExpansion);
}

#[test]
fn quotes_what_yaml_1_1_would_retype() {
    let words = "no No on OFF y N true 123 -1 1e3 0x1f 0o7 017 1_000 1.10 .5 .inf null ~ \
                 2024-01-01 1:30 << = a:";
    for word in words.split(' ').chain(["", "a: b", "a #b"]) {
        assert_eq!(
            render(&json!({word: word})),
            format!("\"{word}\": \"{word}\"\n")
        );
    }
}

#[test]
fn renders_sorted_blocks_without_folding() {
    let long = "word ".repeat(100);
    let value = json!({"z": [{"b": 1, "a": [true]}, []], "a": {"long": long, "c": "kube,app"}});
    let expected = format!(
        "a:\n  c: kube,app\n  long: \"{long}\"\nz:\n  - a:\n      - true\n    b: 1\n  - []\n"
    );
    assert_eq!(render(&value), expected);
}

fn any_value() -> impl Strategy<Value = Value> {
    const TEXT: &str = "(?s).{0,8}|[a-z][ -~]{0,5}";
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        TEXT.prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 24, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::btree_map(TEXT, inner, 0..4).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(crate::input::seeded())]

    #[test]
    fn what_is_rendered_reads_back(value in any_value()) {
        prop_assert_eq!(parse(render(&value).as_bytes()), Ok(value));
    }

    #[test]
    fn line_endings_never_change_whether_text_is_accepted(
        text in r#"[-a1:,&*#?'"\[\]{}\n ]{0,40}"#
    ) {
        let read = |text: &str| parse::<Value>(text.as_bytes()).ok();
        prop_assert_eq!(read(&text.replace('\n', "\r\n")), read(&text));
    }
}
