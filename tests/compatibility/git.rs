//! Everyday git commands work inside a sandbox.

use crate::harness::{User, World};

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

#[test]
fn git_switches_to_a_remote_branch_and_pushes_a_new_one() {
    for world in World::each() {
        let setup = "git init -q --bare ~/.cache/origin; git clone -q ~/.cache/origin .; \
            git commit -q --allow-empty -m m
            git push -q origin main main:theirs; cp .git/config ~/config";
        world.outside(setup).ok();
        let work = "git switch -q theirs; git commit -q --allow-empty -m more; git push -q
            git switch -qc mine; git push -q -u origin mine; git switch -qc other origin/main; git push -q";
        world.inside(work).ok();
        let pushed = world.outside(
            "cmp .git/config ~/config; git -C ~/.cache/origin branch --format '%(refname:short) %(subject)'",
        );
        assert_eq!(pushed.ok(), "main m\nmine more\nother m\ntheirs more");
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
