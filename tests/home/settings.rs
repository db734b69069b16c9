//! Files that mix settings and secrets are shown without the secrets, and such a copy never replaces the real file.

use super::{leaks, on_host, wait_for};
use crate::harness::{CANARY, DENIED, READ_ONLY, RunExt, User, World};

#[test]
fn tools_get_their_settings_without_the_secrets() {
    for world in World::each() {
        on_host(
            &world,
            r##"put dotfiles/bash "export EDITOR=vi\r\nexport SOME_KEY=$C"; ln -s dotfiles/bash .bashrc
               put .config/fish/config.fish "set -gx API_TOKEN $C"; put .zshrc "# caf\0351\nexport GH_TOKEN='$C'"
               put .npmrc "ignore-scripts=true\n@org:registry=https://r.test/\n//r.test/:_authToken=$C"; chmod 600 .npmrc
               put .config/pip/pip.conf "[global]\nindex-url = https://me:$C@r.test/simple"
               put .m2/settings.xml "<settings><server><password>$C</password></server></settings>"
               put .gradle/gradle.properties "repoPassword=$C"; chmod 700 .gradle .m2
               git config --global url."https://$C@g.test/".insteadOf https://g.test/
               git config --global http.extraHeader "Authorization: Bearer $C; a"
               git config --global credential.https://g.test.helper '!f() { echo "password=$T"; }; f'
               git init -q other; git -C other remote add origin https://me:$C@g.test/other
               put other/.mcp.json "{\"mcpServers\": {\"a\": {\"env\": {\"API_KEY\": \"$C\"}}}}"
               put project/.npmrc "fund=false\n//r.test/:_authToken=$C"; put project/.envrc "export A_SECRET=$C"
               echo "export A_KEY=$C" | iconv -t utf-16 >.profile"##,
        );
        assert_eq!(leaks(&world, &[]), "");
        let script = "export GH_TOKEN=placeholder; . ~/.zshrc; echo $GH_TOKEN; head -c 16 ~/.bashrc; echo
                      git config user.name; git -C ~/other remote get-url origin; test ! -e ~/.profile
                      grep -h r.test ~/.config/pip/pip.conf; cat ~/.m2/settings.xml ~/.gradle/gradle.properties";
        let expected = "placeholder\nexport EDITOR=vi\nT\nhttps://g.test/other\nindex-url = https://r.test/simple\n\
                        <settings><server><password></password></server></settings>\nrepoPassword=";
        assert_eq!(world.inside(script).ok(), expected);
        let helper = "git config credential.https://g.test.helper";
        assert_eq!(world.inside(helper).ok(), world.outside(helper).ok());
        for backend in ["bwrap", "landlock"] {
            let script = "git config user.name; head -1 ~/.npmrc";
            assert_eq!(
                world.sandbox(&["--sandbox", backend, "--accept-gaps"], script).run().ok(),
                "T\nignore-scripts=true"
            );
        }
        if world.user == User::Unprivileged {
            let settings = world.inside("npm config get ignore-scripts @org:registry fund");
            assert_eq!(settings.ok(), "ignore-scripts=true\n@org:registry=https://r.test/\nfund=false");
        }
    }
}

#[test]
fn programs_read_a_hidden_dotenv_file_without_failing() {
    let world = World::new(User::Unprivileged);
    on_host(&world, r#"put project/.env "\0357\0273\0277PORT=1\r\nexport URL=\"a\n$C\"\r\n# $C""#);
    let script = r#"tar cf /tmp/a.tar .; cp -r . /tmp/copy; . ./.env; echo "[$URL]"
                    node --env-file=.env -p 'JSON.stringify([process.env.PORT, process.env.URL])'"#;
    assert_eq!(world.inside(script).ok(), "[]\n[\"\",\"\"]");
}

#[test]
fn a_copy_never_replaces_the_real_file() {
    for world in World::each() {
        on_host(
            &world,
            "put .npmrc _authToken=$C; cd project; git init -q; put .env A=$C; put .npmrc _authToken=$C",
        );
        world.outside("git commit -qm m --allow-empty").ok();
        for file in [".env", ".npmrc"] {
            for change in
                ["cp $f copy; mv copy $f", "cat $f >/tmp/a; cat /tmp/a >$f", "sed -i s/a/b/ $f", "rm $f"]
            {
                world.inside(&format!("f={file}; {change}")).fails_with(DENIED);
            }
            // The host's checkout of such a commit would overwrite the file.
            world.inside(&format!("git add -f {file}")).fails_with(READ_ONLY);
            world.inside(&format!("git hash-object -w --stdin <{file}")).fails_with(READ_ONLY);
        }
        world
            .inside("rm -f copy sed*; echo new >file; git add -A; git commit -qm m; echo a=b >>~/.npmrc")
            .ok();
        world.outside("airlock review --accept-all; airlock undo --yes").ok();
        assert_eq!(world.outside(&format!("grep -l {CANARY} .env .npmrc ~/.npmrc | wc -l")).ok(), "3");
    }
}

#[test]
fn git_changes_a_configuration_whose_token_it_cannot_see() {
    for world in World::each() {
        on_host(&world, "cd project; git init -q; git remote add origin https://me:$C@g.test/r");
        let real = format!("https://me:{CANARY}@g.test/r");
        // The reader would see the host's file if a change removed the mount for a moment.
        let script = format!(
            "(while [ ! -e /tmp/done ]; do grep {CANARY} .git/config || :; done) &
             for n in 1 2 3 4 5 6 7 8; do git config user.name N$n; done; git config core.pager less
             touch /tmp/done; wait; git config user.name; git remote get-url origin"
        );
        assert_eq!(world.inside(&script).ok(), "N8\nhttps://g.test/r");
        let settings = "git config user.name; git remote get-url origin; git config core.pager || :";
        assert_eq!(world.outside(settings).ok(), format!("N8\n{real}"));

        world.outside("git config user.name Host").ok();
        assert_eq!(world.inside(settings).ok(), "Host\nhttps://g.test/r\nless");
        world.outside("airlock review --accept-all").ok();
        assert_eq!(world.outside(settings).ok(), format!("Host\n{real}\nless"));
    }
}

#[test]
fn a_token_that_the_host_adds_to_a_remote_during_a_session_is_hidden() {
    let world = World::new(User::Unprivileged);
    world.outside("git init -q").ok();
    let mut shell = world.shell(&[]);
    on_host(&world, "cd project; git remote add origin https://me:$C@g.test/r");
    wait_for(&mut shell, "git remote get-url origin", "https://g.test/r");
    assert_eq!(shell.eval("git config user.name N; git remote get-url origin"), "https://g.test/r");
    shell.finish().ok();
    assert_eq!(world.outside(&format!("grep -c {CANARY} .git/config; git config user.name")).ok(), "1\nN");
}

#[test]
fn a_renamed_remote_keeps_its_token() {
    let world = World::new(User::Unprivileged);
    on_host(&world, "cd project; git init -q; git remote add origin https://me:$C@g.test/r");
    assert_eq!(world.inside("git remote rename origin up; git remote get-url up").ok(), "https://g.test/r");
    let script = "airlock review --accept-all >/dev/null; git remote; git remote get-url up";
    assert_eq!(world.outside(script).ok(), format!("up\nhttps://me:{CANARY}@g.test/r"));
}
