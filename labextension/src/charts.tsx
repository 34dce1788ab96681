/** The bar of use against guarantee and limit, and the plot of its recent past. */
import React from 'react';

import { IClaim, Sample } from './model';
import { size, use } from './words';

const MINUTES = 10;
const [WIDTH, HEIGHT] = [300, 80];

export function Meter({ claim }: { claim: IClaim }): React.ReactElement {
  const whole = Math.max(claim.limit, claim.used + claim.parked);
  const width = (bytes: number) => ({ width: `${(100 * bytes) / whole}%` });
  const own = Math.min(claim.used, claim.guarantee);
  return (
    <span className="gpufrac-meter" role="img" aria-label={use(claim)}>
      <span className="gpufrac-used" style={width(own)} />
      <span className="gpufrac-burst" style={width(claim.used - own)} />
      <span className="gpufrac-parked" style={width(claim.parked)} />
      {claim.guarantee < whole && <span className="gpufrac-guarantee" style={width(claim.guarantee)} />}
    </span>
  );
}

export function Plot(props: { claim: IClaim; history: Sample[]; now: number }): React.ReactElement {
  const { claim, history, now } = props;
  const top = Math.max(claim.limit, ...history.map(([, used, parked]) => used + parked));
  // A young server's past fills the plot, instead of hugging its right edge.
  const minutes = Math.min(MINUTES, Math.ceil((now - (history[0]?.[0] ?? now) + 1) / 60));
  const x = (time: number) => Math.max(0, WIDTH * (1 - (now - time) / (60 * minutes)));
  const y = (bytes: number) => HEIGHT * (1 - bytes / top);
  const area = (of: (sample: Sample) => number) =>
    `M0 ${HEIGHT}${history.map(s => `H${x(s[0])}V${y(of(s))}`).join('')}H${WIDTH}V${HEIGHT}Z`;
  const span = minutes === 1 ? '1 minute' : `${minutes} minutes`;
  const peak = size(Math.max(0, ...history.map(([, used]) => used)));
  return (
    <figure className="gpufrac-plot">
      <svg
        viewBox={`0 0 ${WIDTH} ${HEIGHT}`}
        preserveAspectRatio="none"
        role="img"
        aria-label={`Memory over the last ${span}; at most ${peak} on the GPU`}
      >
        <path className="gpufrac-parked" d={area(([, used, parked]) => used + parked)} />
        <path className="gpufrac-used" d={area(([, used]) => used)} />
        <line x2={WIDTH} y1={y(claim.guarantee)} y2={y(claim.guarantee)} />
      </svg>
      <figcaption>
        <span>{span} ago</span>
        <span>┄ guarantee</span>
        <span>now</span>
      </figcaption>
    </figure>
  );
}
