/* 2^f on [-0.5, 0.5] as Chebyshev fits, highest power first, exact at 0. */
#ifndef IK_PRIMITIVES_EXP2_SERIES_H
#define IK_PRIMITIVES_EXP2_SERIES_H

/* Relative error under 3e-7. */
#define IK_EXP2_SERIES_F32                                                                        \
    {                                                                                             \
        1.338130254e-03f, 9.666368515e-03f, 5.550381014e-02f, 2.402234904e-01f, 6.931471806e-01f, \
            1.0f                                                                                  \
    }

/* Relative error under 1e-16, before rounding. */
#define IK_EXP2_SERIES_F64                                                                        \
    {                                                                                             \
        4.4549605981865186e-10, 7.072585949269223e-09, 1.0178062445845774e-07,                    \
            1.321544258792169e-06, 1.525273382983612e-05, 0.0001540353044173605,                  \
            0.0013333558146416936, 0.009618129107606888, 0.0555041086648216, 0.24022650695910097, \
            0.6931471805599453, 1.0                                                               \
    }

#endif
