//! Everyday git commands work inside a sandbox.

use crate::harness::{READ_ONLY, User, World};

const GIT_WORK: &str =
    "echo a >a; git add a; git commit -qm a; git switch -qc topic; echo b >b; git add b; git commit -qm b
    echo c >>b; git stash -q; git stash pop -q; git commit -qam c; git rebase -q --force-rebase HEAD~2
    git status --porcelain; git log --format=%s -3";

#[test]
fn git_works_in_a_clone_a_subfolder_a_worktree_and_a_submodule() {
    for enter_checkout in [
        "cd .",
        "mkdir sub; cd sub",
        "git worktree add -q ~/linked; cd ~/linked",
        "git clone -q . ~/library; \
         git -c protocol.file.allow=always submodule -q add ~/library module; cd module",
    ] {
        for world in World::each() {
            let setup = "git init -q; echo A=1 >.env; git add .; git commit -qm first";
            world.write("../work", GIT_WORK);
            let outcome = world.outside(&format!(
                "{setup}; {enter_checkout}; airlock run sh -e ~/work; git status --porcelain"
            ));
            assert_eq!((outcome.ok(), outcome.stderr.as_str()), ("c\nb\na", ""), "{enter_checkout}");
        }
    }
}

#[test]
fn a_new_repository_can_be_created_inside() {
    for world in World::each() {
        assert_eq!(world.inside(&format!("git init -q; {GIT_WORK}")).ok(), "c\nb\na");
    }
}

#[test]
fn committed_dotenv_files_and_templates_do_not_show_as_changed() {
    let world = World::new(User::Unprivileged);
    world.outside("git init -q; echo A=1 | tee .env >.env.example; git add .; git commit -qm first").ok();
    world.inside("echo B=2 | tee .env.sample >>.env.example").ok();
    world.inside("git add -A; git commit -qm second").ok();
    for (index, clone_flags) in ["--shared", "-c core.autocrlf=true"].into_iter().enumerate() {
        let script = format!(
            "git clone -q {clone_flags} . ~/copy{index}; cd ~/copy{index}; airlock run git status --porcelain"
        );
        assert_eq!(world.outside(&script).ok(), "", "{clone_flags}");
    }
}

/// Runs `script` in a session, and checks that Airlock has nothing to report and that the host's git sees a clean tree.
#[track_caller]
fn works_quietly(world: &World, script: &str) -> String {
    let outcome = world.inside(script);
    assert_eq!((outcome.status, outcome.stderr.as_str()), (0, ""), "{script}");
    assert_eq!(world.outside("git status --porcelain; git fsck --no-dangling 2>&1").ok(), "", "{script}");
    outcome.ok().to_owned()
}

#[test]
fn upstreams_remotes_and_identity_work_and_reach_the_host() {
    for world in World::each() {
        let setup = "git init -q --bare ~/.cache/origin; git clone -q ~/.cache/origin . 2>&1
            git commit -q --allow-empty -m m; git push -q origin main main:theirs; git branch local";
        world.outside(setup).ok();
        let work = "git switch -q theirs; git commit -q --allow-empty -m more; git push -q
            git switch -qc mine; git push -q -u origin mine; git pull -q; git branch -m renamed
            git switch -q local; git push -q -u origin local; git pull -q; git branch -qD theirs
            git remote add fork git@example.test:fork.git; git config user.name 'New Name'";
        works_quietly(&world, work);
        let on_host = "git branch --format '%(refname:short) %(upstream:short)'; git remote get-url fork
            git config user.name; git config branch.theirs.remote || :";
        let expected =
            "local origin/local\nmain origin/main\nrenamed origin/mine\ngit@example.test:fork.git\nNew Name";
        assert_eq!(world.outside(on_host).ok(), expected);
    }
}

#[test]
fn submodules_can_be_added_updated_moved_and_removed() {
    for world in World::each() {
        let setup = "git config --global protocol.file.allow always; git init -q ~/lib; cd ~/lib; touch file; git add .
            git commit -qm m; git init -q ~/top; cd ~/top; git submodule -q add ~/lib old; git commit -qm m
            git clone -q ~/top ~/project";
        world.outside(setup).ok();
        works_quietly(&world, "git submodule -q update --init");
        works_quietly(&world, "git submodule -q update; git submodule -q sync");
        works_quietly(&world, "git submodule -q add ~/lib libs/new; git commit -qm new");
        works_quietly(&world, "git mv libs/new moved; git commit -qm moved");
        assert_eq!(
            world.outside("git submodule -q foreach 'echo $sm_path; git ls-files'").ok(),
            "moved\nfile\nold\nfile"
        );
        works_quietly(
            &world,
            "git submodule -q deinit old; git rm -q old; git commit -qm removed; rm -rf .git/modules/old",
        );
    }
}

#[test]
fn a_submodule_with_held_files_can_be_emptied() {
    let world = World::new(User::Unprivileged);
    let setup = "git init -q ~/lib; touch ~/lib/.envrc; git -C ~/lib add .; git -C ~/lib commit -qm m
        git init -q; git -c protocol.file.allow=always submodule -q add ~/lib sub; git commit -qm m";
    world.outside(setup).ok();
    works_quietly(&world, "git submodule -q deinit -f sub");
    assert_eq!(world.outside("ls -A sub").ok(), "");
}

#[test]
fn clones_and_worktrees_that_a_session_makes_work_on_the_host() {
    for world in World::each() {
        let setup = "git init -q; echo '. lib/env' >.envrc; mkdir lib; touch lib/env; echo /made/ >.gitignore
            git add .; git commit -qm m
            git init -q ~/lib; git -C ~/lib commit -q --allow-empty -m m";
        world.outside(setup).ok();
        let work = "git clone -q ~/lib made/clone; git clone -q --bare ~/lib made/bare; git init -q made/new
            git worktree add -q made/first; git worktree add -q made/second; git worktree move made/second made/tree
            git -C made/tree sparse-checkout set x; cp -r made/clone made/copy; mv made/copy made/moved";
        works_quietly(&world, work);
        let check = "for tree in clone moved tree; do git -C made/$tree status --porcelain
            git -C made/$tree log --format=%s; done
            git -C made/bare log --format=%s; git -C made/clone pull -q; cat made/tree/.envrc";
        assert_eq!(world.outside(check).ok(), "m\nm\nm\nm\n. lib/env");
        works_quietly(&world, "git worktree remove made/first; rm -rf made; git worktree prune");
        assert_eq!(
            world.outside("git worktree list | wc -l; ls -A").ok(),
            "1\n.envrc\n.git\n.gitignore\nlib"
        );
    }
}

#[test]
fn an_interactive_rebase_works_and_the_host_can_continue_it() {
    let world = World::new(User::Unprivileged);
    world.outside("git init -q; for n in 1 2 3; do touch $n; git add .; git commit -qm $n; done").ok();
    assert_eq!(works_quietly(&world, "git rebase -q --exec 'echo ran' HEAD~2 2>/dev/null"), "ran\nran");
    works_quietly(&world, "GIT_SEQUENCE_EDITOR='sed -i 1s/pick/edit/' git rebase -qi HEAD~2 2>/dev/null");
    assert_eq!(world.outside("git rebase --continue; git log --format=%s").ok(), "3\n2\n1");
}

#[test]
fn hook_managers_install_their_hooks_and_the_hooks_run_inside() {
    let world = World::new(User::Unprivileged);
    let programs = world.node_modules().join(".bin").display().to_string();
    let pre_commit = "repos: [{repo: local, hooks: [{id: a, name: a, entry: touch ran, language: system, \
        always_run: true, pass_filenames: false}]}]";
    for (file, content, install) in [
        (".husky/pre-commit", "touch ran", "npm install --silent --no-audit --offline"),
        ("lefthook.yml", "pre-commit: {commands: {a: {run: touch ran}}}", "lefthook install"),
        (".pre-commit-config.yaml", pre_commit, "pre-commit install"),
    ] {
        world.outside("rm -rf .[a-z]* ./*; git init -q; echo ran >.gitignore").ok();
        world.write("package.json", r#"{"scripts": {"prepare": "husky"}}"#);
        world.write(file, content);
        world.outside("git add .; git commit -qm m").ok();
        let commit = format!(
            "PATH={programs}:$PATH; date +%N >file; git add file; git commit -qm m >&2; ls ran || :; rm -f ran"
        );
        assert_eq!(
            world.inside(&format!("PATH={programs}:$PATH; {install} >&2; {commit}")).ok(),
            "ran",
            "{install}"
        );
        assert_eq!(world.outside(&commit).ok(), "", "{install}");
        assert_eq!(world.inside(&commit).ok(), "ran", "{install}");
        assert_eq!(world.outside(&format!("airlock review --accept-all; {commit}")).ok(), "ran", "{install}");
    }
}

#[test]
fn branches_and_stashes_work_across_the_policy_file() {
    for world in World::each() {
        world
            .outside("git init -q; git commit -q --allow-empty -m m; echo 'fs: [deny:x]' >airlock.yaml")
            .ok();
        let stash = world.inside("touch new; git stash -qu; ls; git stash pop -q >/dev/null; ls");
        assert_eq!((stash.ok(), stash.stderr.as_str()), ("airlock.yaml\nnew", ""));
        let round_trip = "git switch -qc topic; git add .; git commit -qm policy; git switch -q main; ls
            git switch -q topic";
        assert_eq!(works_quietly(&world, round_trip), "");

        // An approval notices a dropped restriction, so an approved policy can follow the branch.
        world.outside("echo 'env: [CI]' >airlock.yaml; git commit -qam grant; airlock trust --yes").ok();
        works_quietly(&world, "git switch -q main");
        works_quietly(&world, "git switch -q topic");
    }
}

#[test]
fn a_session_in_a_subfolder_has_the_whole_repository_as_its_workspace() {
    for world in World::each() {
        let setup = "git init -q; mkdir -p apps/web apps/api; echo 1 | tee apps/web/file >apps/api/file; git add .
            git commit -qm one; git switch -qc next; echo 2 >apps/api/file; git commit -qam two; git switch -q main";
        world.outside(setup).ok();
        let script =
            "cd apps/web; airlock run sh -ec 'git switch -q next; mkdir ../../node_modules; basename $PWD'";
        assert_eq!(
            world.outside(&format!("{script}; git status --porcelain; cat ../api/file")).ok(),
            "web\n2"
        );
        // A repository at the home folder holds dotfiles.
        world
            .outside("git init -q ~; mkdir ~/plain; cd ~/plain; airlock run touch ../new")
            .fails_with(READ_ONLY);
    }
}

#[test]
fn hidden_files_do_not_stop_git_from_adding_or_stashing_everything() {
    for world in World::each() {
        world
            .outside(
                "git init -q; git commit -q --allow-empty -m m; mkdir 'a [b]'; \
                 echo A=1 | tee .env >'a [b]/.env.local'",
            )
            .ok();
        let work = "touch new; git stash -qu; git stash pop >/dev/null; git add -A; git commit -qm new; \
            git status --porcelain; git ls-files";
        assert_eq!(world.inside(work).ok(), "new");
        assert_eq!(world.outside("git status --porcelain").ok(), "?? .env\n?? \"a [b]/\"");
    }
}
