//! A Python package for the tests of package managers.

use super::World;

/// Creates `lib-1.0-py3-none-any.whl` in `folder`, which must exist. Its module `lib` prints `installed`.
pub fn build_wheel(world: &World, folder: &str) {
    world.write("../lib/lib.py", "print('installed')");
    world.write("../lib/lib-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: lib\nVersion: 1.0\n");
    world.write(
        "../lib/lib-1.0.dist-info/WHEEL",
        "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    );
    world.write("../lib/lib-1.0.dist-info/RECORD", "");
    world.outside(&format!("cd ~/lib; python3 -m zipfile -c {folder}/lib-1.0-py3-none-any.whl *")).ok();
}
