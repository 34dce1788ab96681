/** The bar of use against guarantee and limit, and the plots of recent memory and GPU time. */
import React from 'react';

import { HISTORY_MINUTES, IClaim, Model } from './model';
import { trans } from './translation';
import { percent, size, use } from './words';

const [WIDTH, HEIGHT] = [300, 80];

/** A time, and the value from then on. */
type Step = [number, number];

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

function highest(steps: Step[]): number {
  return Math.max(0, ...steps.map(([, value]) => value));
}

function Chart(props: { className: string; label: string; children: React.ReactNode }): React.ReactElement {
  return (
    <svg className={props.className} viewBox={`0 0 ${WIDTH} ${HEIGHT}`} preserveAspectRatio="none" role="img" aria-label={props.label}>
      <title>{props.label}</title>
      {props.children}
    </svg>
  );
}

export function Plots({ model, claim }: { model: Model; claim: IClaim }): React.ReactElement {
  const { now, busyHistory } = model;
  const history = model.state?.history ?? [];
  const onGpu = history.map(([time, used]): Step => [time, used]);
  const held = history.map(([time, used, parked]): Step => [time, used + parked]);
  const top = Math.max(claim.limit, highest(held));
  // A young server's past fills the plot, instead of hugging its right edge.
  const minutes = Math.min(HISTORY_MINUTES, Math.ceil((now - (history[0]?.[0] ?? now) + 1) / 60));
  const x = (time: number) => Math.max(0, WIDTH * (1 - (now - time) / (60 * minutes)));
  const y = (value: number, most: number) => HEIGHT * (1 - value / most);
  const area = (steps: Step[], most: number) =>
    `M0 ${HEIGHT}${steps.map(([time, value]) => `H${x(time)}V${y(value, most)}`).join('')}H${WIDTH}V${HEIGHT}Z`;
  return (
    <figure className="gpufrac-plot">
      <div className="gpufrac-legend">
        <span>{trans.__('Memory')}</span>
        {claim.guarantee > 0 && <span>┄ {trans.__('guarantee')}</span>}
      </div>
      <Chart className="gpufrac-memory" label={trans.__('Recent memory use. At most %1 was on the GPU.', size(highest(onGpu)))}>
        <path className="gpufrac-parked" d={area(held, top)} />
        <path className="gpufrac-used" d={area(onGpu, top)} />
        {claim.guarantee > 0 && <line x2={WIDTH} y1={y(claim.guarantee, top)} y2={y(claim.guarantee, top)} />}
      </Chart>
      {busyHistory.length > 0 && (
        <>
          <div className="gpufrac-legend">{trans.__('GPU time')}</div>
          <Chart className="gpufrac-time" label={trans.__('Recent GPU time. You had at most %1.', percent(highest(busyHistory)))}>
            <path className="gpufrac-busy" d={area(busyHistory, 1)} />
          </Chart>
        </>
      )}
      <figcaption className="gpufrac-legend">
        <span>{trans._n('%1 minute ago', '%1 minutes ago', minutes)}</span>
        <span>{trans.__('now')}</span>
      </figcaption>
    </figure>
  );
}
