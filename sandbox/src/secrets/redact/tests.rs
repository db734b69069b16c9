use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn redact(name: &str, text: &str) -> Option<String> {
    redact_settings(name.as_ref(), text.as_bytes()).map(|text| String::from_utf8(text).unwrap())
}

#[test]
fn removes_the_secret_and_nothing_else() {
    for (name, text, expected) in [
        (".bashrc", "export SOME_KEY=hunter2 # note\r\n", "export SOME_KEY=\"${SOME_KEY-}\" # note\r\n"),
        (".zshrc", "A=1; DB_PASSWORD='$x y'; B=2", "A=1; DB_PASSWORD=\"${DB_PASSWORD-}\"; B=2"),
        (".zshrc", "# GH_TOKEN=\"a\nb\"", "# GH_TOKEN=\"${GH_TOKEN-}\""),
        (".profile", "X=Zq8fK2mN7pL4vB9xT3cW6yH1", "X=\"${X-}\""),
        (
            ".bashrc",
            "alias a='curl -H \"X-Api-Key: a b\" --token abc'",
            "alias a='curl -H \"X-Api-Key: \" --token '",
        ),
        (
            ".bashrc",
            "A_PASSWORD=$'p w' B_SECRET=\"pw $x\"",
            "A_PASSWORD=\"${A_PASSWORD-}\" B_SECRET=\"${B_SECRET-}\"",
        ),
        (".bashrc", "# don't: A_PASSWORD='123456'", "# don't: A_PASSWORD=\"${A_PASSWORD-}\""),
        (".bashrc", "A_TOKEN=${A_TOKEN:-abc}", "A_TOKEN=\"${A_TOKEN-}\""),
        (".bashrc", "export \"A_WEBHOOK_URL=https://h.test/a\" B", "export \"A_WEBHOOK_URL=\" B"),
        (".bashrc", "U=https://me:a/b@r.test/c", "U=https://r.test/c"),
        ("config", "BUNDLE_GEMS__A__TEST: \"me:pw\"", "BUNDLE_GEMS__A__TEST: \"\""),
        (
            "nuget.config",
            r#"<add key="ClearTextPassword" value="pw"/>"#,
            r#"<add key="ClearTextPassword" value=""/>"#,
        ),
        (".yarnrc", r#""//r.test/:_authToken" "abc""#, r#""//r.test/:_authToken" """#),
        (
            "settings.xml",
            "<name>Private-Token</name>\n<value>a</value>",
            "<name>Private-Token</name>\n<value></value>",
        ),
        (".curlrc", "user = \"me:pw\"", "user = \"\""),
        ("config.fish", "set -gx API_TOKEN abc\nset a b", "set -gx API_TOKEN \nset a b"),
        (
            ".npmrc",
            "@a:registry=https://r.test\n//r.test/:_authToken=abc\n",
            "@a:registry=https://r.test\n//r.test/:_authToken=\n",
        ),
        (".npmrc", "\u{feff}_auth = dXNlcg==", "\u{feff}_auth = "),
        ("pip.conf", "index-url = https://me:p@ss@r.test/simple", "index-url = https://r.test/simple"),
        ("config", "url = https://a1b2c3d4e5@g.test/r", "url = https://g.test/r"),
        ("config", "extraheader = AUTHORIZATION: basic YTpi", "extraheader = AUTHORIZATION: "),
        ("gradle.properties", "repoPassword=a 'b\nx=1", "repoPassword=\nx=1"),
        ("settings.xml", "<password>\n a </password><id>r</id>", "<password></password><id>r</id>"),
        ("settings.xml", "<password><![CDATA[a<b]]></password>", "<password></password>"),
        (
            "mcp.json",
            r#"{"env": {"API_KEY": "a\"b", "MODE": "x"}}"#,
            r#"{"env": {"API_KEY": "", "MODE": "x"}}"#,
        ),
        ("mcp.json", r#"["--api-key", "a", "TOKEN=b", "c"]"#, r#"["--api-key", "", "TOKEN=", "c"]"#),
        ("mcp.json", r#"{"url": "https://m.test/?token=abc"}"#, r#"{"url": "https://m.test/?token="}"#),
        ("config", r#"extraHeader = "Authorization: a=b; c=d""#, r#"extraHeader = "Authorization: ""#),
        (
            "config",
            r#"helper = "!f() { echo \"password=a\"; }; f""#,
            r#"helper = "!f() { echo \"password=\"; }; f""#,
        ),
        (
            ".bashrc",
            "x=`C_TOKEN=abc`; A_TOKEN=x&&echo",
            "x=`C_TOKEN=\"${C_TOKEN-}\"`; A_TOKEN=\"${A_TOKEN-}\"&&echo",
        ),
        (
            ".bashrc",
            "A_TOKEN=\\\r\nabc; a --token \\\n  abc b",
            "A_TOKEN=\"${A_TOKEN-}\"; a --token \\\n   b",
        ),
        (
            ".bashrc",
            r#"a --token 'a'\''b' --secret "a""b" --password a\ b c"#,
            "a --token  --secret  --password  c",
        ),
        (
            ".bashrc",
            r#": "${A_TOKEN:=abc}"; B_TOKEN=${B_TOKEN-abc}"#,
            r#": "${A_TOKEN:=}"; B_TOKEN="${B_TOKEN-}""#,
        ),
        (".bashrc", "API_KEYS=(a 'b c'); m[token]=abc", "API_KEYS=(); m[token]="),
        (".bashrc", "# export API_KEY = abc", "# export API_KEY = "),
        (
            ".bashrc",
            "API_KEY_PROD=a DB_PASS_PROD=b",
            r#"API_KEY_PROD="${API_KEY_PROD-}" DB_PASS_PROD="${DB_PASS_PROD-}""#,
        ),
        ("a.env", "A_PASSWORD=a&b|c'd", "A_PASSWORD=\"${A_PASSWORD-}\""),
        ("config.fish", r"set -x A_TOKEN 'a\'b'", "set -x A_TOKEN ''"),
        (
            ".yarnrc.yml",
            "npmAuthIdent: \"me:pw\"\nnpmAuthToken: 'a''b'",
            "npmAuthIdent: \"\"\nnpmAuthToken: ''",
        ),
        (".yarnrc.yml", "a:\n  npmAuthToken: >-\n    b\n    c\n  d: 1", "a:\n  npmAuthToken: \n  d: 1"),
        (".yarnrc.yml", "npmAuthToken:\r\n  abc\r\nd: 1", "npmAuthToken:\r\nd: 1"),
        (".yarnrc.yml", "a: {npmAuthToken: abc, b: 1}", "a: {npmAuthToken: , b: 1}"),
        (
            "gradle.properties",
            "aPassword=a\\\n  b\nc=-DbPassword=x -Xmx4g",
            "aPassword=\nc=-DbPassword= -Xmx4g",
        ),
        (
            "gradle.properties",
            r"k=-----BEGIN PGP PRIVATE KEY BLOCK-----\nab\n-----END",
            "k=-----BEGIN PGP PRIVATE KEY BLOCK-----END",
        ),
        (
            "settings.xml",
            "<!-- token: see the wiki --><!-- a <password> b --><id>r</id>",
            "<!-- token: --><!-- a <password>--><id>r</id>",
        ),
        ("settings.xml", "<password ><!-- new -->abc</password>", "<password ></password>"),
        (".bashrc", r#"echo "${A_TOKEN-abc}" ${B-x}"#, r#"echo "${A_TOKEN-}" ${B-x}"#),
        ("gradle.properties", "\u{feff}aPassword a b\r\nname c", "\u{feff}aPassword \r\nname c"),
        (".bashrc", "alias a='curl -su me:pw https://h.test'", "alias a='curl -su HIDDEN: https://h.test'"),
        (
            ".bashrc",
            "curl https://h.test/login \\\n --user 'me:p w' -o a",
            "curl https://h.test/login \\\n --user HIDDEN: -o a",
        ),
        (".bashrc", "alias db='mysql -u me -pa!b app'", "alias db='mysql -u me -pHIDDEN app'"),
        (".bashrc", "sshpass -p 'pw' ssh -p 22 h", "sshpass -p HIDDEN ssh -p 22 h"),
        ("mcp.json", r#"["-c", "curl -u me:pw", "b"]"#, r#"["-c", "curl -u HIDDEN:", "b"]"#),
        (".bashrc", r"alias d='mysql -p'\''p w'\'' app'", "alias d='mysql -p'HIDDEN' app'"),
        (".bashrc", r"alias d='mysql -p'\''p w'\'", "alias d='mysql -p'HIDDEN"),
        (".bashrc", "alias d='mysql -p'pw' app'", "alias d='mysql -p'HIDDEN' app'"),
        (".bashrc", r#"alias d='PGPASSWORD='"'"'pw'"'"' psql'"#, r#"alias d='PGPASSWORD='"HIDDEN"' psql'"#),
        (".bashrc", r#"alias c="curl -u me:\"pw\" h""#, r#"alias c="curl -u HIDDEN: h""#),
        (
            ".bashrc",
            "redis-cli --pass=pw|cat; curl --user=a:b h",
            "redis-cli --pass=HIDDEN|cat; curl --user=HIDDEN: h",
        ),
        (".bashrc", "a='b\n mysql -ppw'\nc='d'", "a='b\n mysql -pHIDDEN'\nc='d'"),
        (".gitconfig", r#"a = "!f() { curl h -u me:pw; }; f""#, r#"a = "!f() { curl h -u HIDDEN:; }; f""#),
        ("settings.json", r#"["Bash(mysql -ppw:*)"]"#, r#"["Bash(mysql -pHIDDEN:*)"]"#),
        (
            "mcp.json",
            r#"{"command": "sshpass", "args": ["-p", "123456", "ssh", "-p", "22"]}"#,
            r#"{"command": "sshpass", "args": ["-p", "HIDDEN", "ssh", "-p", "22"]}"#,
        ),
        ("config.toml", "a = \"ghp_0123456789abcdefABCDEF\"", "a = \"\""),
    ] {
        assert_eq!(redact(name, text).as_deref(), Some(expected));
    }
}

#[test]
fn leaves_ordinary_settings_alone() {
    for (name, text) in [
        (".bashrc", "export PATH=\"$HOME/bin:$PATH\" KEYTIMEOUT=1 SSH_AUTH_SOCK=/run/a TOKEN=$(cat ~/t)"),
        (".gitconfig", "signingkey = key::ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIB2c4Xk9 me@host"),
        (
            ".gitconfig",
            "signingKey = 3AA5C34371567BD2\nsigningkey = ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIB2c4Xk9",
        ),
        (".zshrc", "local key=\"$1\"; [[ $token == x ]]; PASSWORD_STORE_DIR=x; GH_TOKEN=\"$OTHER\""),
        (
            ".bashrc",
            "ask() { read -rsp \"Password: \" pw; echo -n 'Token:'; }\nexport PATH=\"$HOME/bin:$PATH\"",
        ),
        (
            ".bashrc",
            "T_TOKEN=${T_TOKEN:-$(cat ~/t)} SSH_KEY=$HOME/.ssh/id A_CREDENTIALS=\"${HOME}/a\" MAX_TOKENS=4096",
        ),
        (".bashrc", "[ \"$A_TOKEN\" = none1 ]; echo ${token:0:4} ${A_KEY:?unset}; U=https://h.test:80/a@b"),
        (".bashrc", "[[ $1 == --password ]] && a --with-token < f --print-token | b --ask-pass && c"),
        (".bashrc", "case $1 in --token=*|--secret=*) local myToken=$myArg tokens=(a b);; esac"),
        (
            ".bashrc",
            "alias token='gh auth token'; ZSH_KEY_BINDINGS=vi GOOGLE_APPLICATION_CREDENTIALS=config/sa.json",
        ),
        (".gitconfig", "[credential \"https://g.test\"]\nhelper = \"!f() { echo password=$GH_TOKEN; }; f\""),
        (".gitconfig", "login = \"!gh auth login --with-token < ~/.tok\""),
        (".yarnrc.yml", "credentials:\n  type: a\nnpmAuthToken:\nb: 1"),
        ("nuget.config", r#"<add key="nuget.org3" value="https://r.test"/>"#),
        (
            ".bashrc",
            r#"curl -u "$U:$P" a; curl -u me a; curl -u "$KEY": a; curl --negotiate -u : a | sort -u a:b"#,
        ),
        (
            ".bashrc",
            "mysql -p app; mysql -p$DB_PASS; mkdir -p a; alias m='mysql -p'; docker run -u 1:1 -p 80:80 a",
        ),
        (".bashrc", "curl a\nsudo -u a:b c; ssh login -N; redis-cli -p 6379; docker login --password-stdin"),
        (".bashrc", "ssh login -p 22; gh auth login -p ssh; docker run --name mongo -p 27017:27017 mongo"),
        (".bashrc", "alias a='mysql app'; alias b='mkdir -pv'; sshpass -e ssh -p 22 h"),
        (".bashrc", r#"alias a="mysql -p'$P' a" b="PGPASSWORD='$P' psql" c='echo Token: $TOKEN; ls'"#),
        (
            ".bashrc",
            r#"curl -u "${U:-$USER}:$pass1"; curl -u "$(op read op://a):$(b)" -u "$T:x-oauth-basic""#,
        ),
        (".bashrc", r#"curl -d "t=$(date -u +%H:%M)" h; find /var/lib/mysql -print; mysql a;mkdir -pv a"#),
        (".bashrc", r#"mysqldump a -p|gzip; mysql -p<a.sql; echo "token="$T "password=""#),
        (".bashrc", r#"printf 'password=%s\n' "$p"; printf "TOKEN=$TOKEN\n""#),
        ("config.fish", "curl -u me:(pass show db) h"),
        ("settings.json", r#"["Bash(mysql -p:*)","Bash(curl -s:*)","Bash(docker run -u 1:1 a)"]"#),
        ("gradle.properties", "# the password is elsewhere\nname=a password b"),
        (".npmrc", "always-auth=true\n//r.test/:_authToken=${NPM_TOKEN}"),
        (
            ".gitconfig",
            "[user]\nsigningkey = ABCD1234\n[credential]\nhelper = store\nurl = ssh://git@g.test/r",
        ),
        ("config.toml", "env_key = \"OPENAI_API_KEY\"\nmax_tokens=123456789\nbearer_token_env_var = \"T\""),
        (
            "a.json",
            r#"{"key": "ctrl+a", "auth": {"type": "oauth"}, "Authorization": "Bearer ${T}", "tokens": 5}"#,
        ),
        ("settings.xml", "<password>${env.PASS}</password><credentials><id>a</id></credentials>"),
    ] {
        assert_eq!(redact(name, text), None, "{text}");
    }
}

#[test]
fn no_part_of_an_unusual_secret_stays() {
    for (name, text) in [
        ("mcp.json", r#"{"url": "https://m.test/?api_key=HIDE&spec=a.json", "A_TOKEN": "${env:T:-HIDE}"}"#),
        (".bashrc", "A_PASSWORD='HIDE.json' B_TOKEN=${list[0]:-HIDE} C_TOKEN=\"${X}${Y:-HIDE}\""),
        (
            "gradle.properties",
            "a=-DaPassword=ab;HIDE -DbPassword=)HIDE\nbPassword=ab</HIDE\ncPassword=-->HIDE",
        ),
        ("settings.xml", "<a>-Da.password=ab&amp;HIDE</a><password>ab<HIDE</password>"),
        ("NuGet.Config", "<!-- don't --><add key='Password' value='HIDE'/><a b=\"Password=a&amp;HIDE\"/>"),
        (".gitconfig", r#"a = "!f() { echo 'password=a;HIDE'; echo \"password=a HIDE\"; }; f""#),
        (".gitconfig", r#"a = !echo "password="HIDE"#),
        (
            ".bashrc",
            r#"curl -ume:HIDE; curl -u HIDE:; curl -u "me":HIDE; curl -u 'me:$HIDE'; a=$(curl -U a:HIDE)"#,
        ),
        (".zshrc", r#"/usr/bin/mysqldump -p"HIDE x"; docker login -u me -p HIDE; redis-cli -h a -a HIDE"#),
        (".bashrc", r#"curl $HOST/login -u me:HIDE; curl -H 'Accept: a; b' -d "it's; a" -u me:HIDE"#),
        (".bashrc", r#"alias a='curl -H "Accept: a; b" -u me:HIDE'; ssh h mysql -pHIDE"#),
        (".bashrc", "curl h -d '{\n  \"a\": 1\n}' -u me:HIDE\nsqlcmd -U sa -P HIDE; http -a me:HIDE h"),
        (".bashrc", r#"alias q="mysql -e \"a; b\" -pHIDE"; a="$(curl -u "me:a HIDE" h)""#),
        (
            "mcp.json",
            r#"{"command":"docker","args":["run","a","redis-cli","-a","HIDE"],"b":["mysql","-pHIDE"]}"#,
        ),
        ("config.toml", "command = \"curl\"\nargs = [\n  '-u',\n  'me:HIDE',\n]"),
        (".gitconfig", r#"a = "!curl -u me:HIDE https://h.test""#),
        (".npmrc", "; don't use: _authToken='HIDE'"),
        ("prod.env", "A_PASSWORD=$uperHIDE\nB_PASSWORD=a&&HIDE\nC_PASSWORD=*|HIDE"),
    ] {
        let copy = redact(name, text).unwrap_or_else(|| panic!("{text}"));
        assert!(!copy.contains("HIDE"), "{copy}");
    }
}

#[test]
fn a_file_that_would_take_too_long_is_hidden_whole() {
    assert_eq!(redact(".npmrc", &"a=".repeat(200_000)).as_deref(), Some(HIDDEN_NOTICE));
    assert_eq!(redact(".npmrc", &"a=b\n".repeat(100_000)), None);
}

#[test]
fn a_dotenv_file_keeps_only_its_names() {
    let text =
        "\u{feff}A=1\r\n# B=secret\nexport C=\"x\nD=secret\"\nE=-----BEGIN\nc2VjcmV0Ab==\nnot a line\nF=\n";
    assert_eq!(dotenv_names(text.as_bytes()), format!("{HIDDEN_NOTICE}A=\nC=\nE=\nF=\n").as_bytes());
    let text = "A=My App\nB={\"a\": 1}\nC=it's\nD=\"C:\\dir\" # note\nmy-key = 1\n";
    assert_eq!(dotenv_names(text.as_bytes()), format!("{HIDDEN_NOTICE}A=\nB=\nC=\nD=\nmy-key=\n").as_bytes());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(400) })]

    #[test]
    fn json_stays_valid_and_loses_its_secret(
        other in r#"(token|key|curl|curl -u|sshpass -p|--token|Bearer|[=:, "'\\<>@a1]|://){0,8}"#,
        secret in r#"S3[a-z"'\\ =:]{0,8}"#,
        is_pretty: bool,
    ) {
        let value = serde_json::json!({"a": [other, "x"], "env": {"MY_TOKEN": secret}, "z": other});
        let text = if is_pretty { format!("{value:#}") } else { value.to_string() };
        let redacted = redact("mcp.json", &text).unwrap();
        let parsed: serde_json::Value = serde_json::from_str(&redacted).unwrap();
        prop_assert_eq!(&parsed["env"]["MY_TOKEN"], "");
    }

    #[test]
    fn a_command_loses_its_password_however_it_is_quoted(
        password in r#"S3[a-z"'\\ $;|(){}:]{0,6}S3"#,
        command in "mysql -p|sshpass -p |curl -u me:|PGPASSWORD=",
    ) {
        let single = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
        let command = format!("{command}{} end", single(&password));
        let double = command.replace('\\', r"\\").replace('"', r#"\""#).replace('$', r"\$");
        for (name, text) in [
            (".bashrc", command.clone()),
            (".bashrc", format!("alias a={}", single(&command))),
            (".bashrc", format!("alias a=\"{double}\"")),
            ("mcp.json", serde_json::json!([command]).to_string()),
        ] {
            let copy = redact(name, &text).unwrap();
            prop_assert!(!copy.contains("S3") && copy.contains(" end"), "{text} became {copy}");
        }
    }

    #[test]
    fn no_text_causes_a_panic(
        parts in prop::collection::vec(
            r#"TOKEN|set |curl -u|mysql -p|--key|-----BEGIN PRIVATE KEY|://|<!--|-->|\$\{|[=:, "'\\<>@a$\n(){}`|\]é]"#,
            0..=12,
        ),
    ) {
        let text = parts.concat();
        dotenv_names(text.as_bytes());
        for name in [".bashrc", ".npmrc", "a.json", "a.xml", "a.env", "a.properties"] {
            let copy = redact_settings(name.as_ref(), text.as_bytes());
            prop_assert!(copy.is_none_or(|redacted| redacted != text.as_bytes()));
        }
    }
}
