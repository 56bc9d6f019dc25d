tegula_add_op(OPERATORS cauchy exponential geometric log_normal binomial poisson gamma dirichlet multinomial)
