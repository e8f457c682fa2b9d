// Two rounds of Grover's search for 101 among three qubits.
OPENQASM 2.0;
include "qelib1.inc";

gate flip_ones a, b, c { h c; ccx a, b, c; h c; }

gate round a, b, c {
  x b; flip_ones a, b, c; x b;
  ry(pi / 2) a; ry(pi / 2) b; ry(pi / 2) c;
  flip_ones a, b, c;
  ry(-pi / 2) a; ry(-pi / 2) b; ry(-pi / 2) c;
}

qreg q[3];
creg result[3];
h q;
round q[0], q[1], q[2];
round q[0], q[1], q[2];
measure q -> result;
