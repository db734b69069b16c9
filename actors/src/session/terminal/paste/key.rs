//! Recognises Ctrl+V in each of the forms that a terminal can send.

const CTRL_V: u8 = 0x16;
const LETTER_V: &str = "118";
/// The modifier parameter is one plus the modifiers' bits. These values mean Ctrl, with or without the two lock keys.
const CONTROL: [&str; 4] = ["5", "69", "133", "197"];

/// Whether `input` is one press of Ctrl+V and nothing else. A key arrives alone, unlike a byte of pasted text.
pub fn is_paste_key(input: &[u8]) -> bool {
    let Some(sequence) = input.strip_prefix(b"\x1b[").and_then(|rest| str::from_utf8(rest).ok()) else {
        return input == [CTRL_V];
    };
    // xterm's `modifyOtherKeys`.
    if let Some(parameters) = sequence.strip_prefix("27;").and_then(|rest| rest.strip_suffix('~')) {
        return parameters
            .split_once(';')
            .is_some_and(|(modifiers, key)| CONTROL.contains(&modifiers) && key == LETTER_V);
    }
    // kitty's keyboard protocol. The event type 1 is a press, as opposed to a repeat or a release.
    let Some((keys, modifiers)) = sequence.strip_suffix('u').and_then(|rest| rest.split_once(';')) else {
        return false;
    };
    let is_v = match Vec::from_iter(keys.split(':'))[..] {
        [key] | [key, _] => key == LETTER_V,
        // In a layout without Latin letters, the third code is that of the same key in the US layout.
        [key, _, base] => {
            key == LETTER_V || (base == LETTER_V && key.parse::<u32>().is_ok_and(|code| code > 127))
        }
        _ => false,
    };
    is_v && keys.bytes().all(|byte| byte.is_ascii_digit() || byte == b':')
        && CONTROL.contains(&modifiers.strip_suffix(":1").unwrap_or(modifiers))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const PRESSES: [&str; 6] =
        ["\x16", "\x1b[118;5u", "\x1b[118;133:1u", "\x1b[1084::118;5u", "\x1b[27;5;118~", "\x1b[118:86;69u"];

    #[test]
    fn only_a_press_of_ctrl_v_counts() {
        assert!(PRESSES.iter().all(|key| is_paste_key(key.as_bytes())));
        for other in [
            "",
            "v",
            "\x1b[118u",
            "\x1b[118;5:2u",
            "\x1b[118;5:3u",
            "\x1b[118;7u",
            "\x1b[?118;5u",
            "\x1b[107::118;5u",
        ] {
            assert!(!is_paste_key(other.as_bytes()), "{other:?}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_key_does_not_count_beside_other_input(
            key in prop::sample::select(&PRESSES[..]),
            other in "(\x1b|\\[|[0-9;:u~é\x16]){1,8}",
        ) {
            prop_assert!(!is_paste_key([key, &other].concat().as_bytes()));
            prop_assert!(!is_paste_key([&other, key].concat().as_bytes()));
        }
    }
}
