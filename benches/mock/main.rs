//! The mock cluster in a process of its own. It prints its address, and stops when its input ends.
//!
//! With a number as its argument, it takes that many milliseconds over each produce request.

use std::io;
use std::time::Duration;

use milena_mock::{Api, Fault, MockCluster};

fn main() -> io::Result<()> {
    let cluster = MockCluster::builder().start()?;
    if let Some(millis) = std::env::args().nth(1) {
        let delay = Duration::from_millis(millis.parse().map_err(io::Error::other)?);
        cluster.inject(Fault::on(Api::Produce).delay(delay).always());
    }
    println!("{}", cluster.bootstrap());
    io::copy(&mut io::stdin(), &mut io::sink())?;
    Ok(())
}
