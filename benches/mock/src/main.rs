//! The mock cluster in a process of its own. It prints its address, and stops when its input ends.

use std::io;

use milena_mock::MockCluster;

fn main() -> io::Result<()> {
    let cluster = MockCluster::builder().start()?;
    println!("{}", cluster.bootstrap());
    io::copy(&mut io::stdin(), &mut io::sink())?;
    Ok(())
}
